"""Ask a web server what an address holds. FFmpeg would guess from the suffix and length."""

import http.client
import io
import re
import ssl
import string
from urllib import request
from urllib.parse import quote, unquote, urlsplit

_JPEG = b"\xff\xd8\xff"
_SNIFFED = 4
_LARGEST_SNAPSHOT = 2**28  # bytes
_LEAST_ENDLESS = 10**8 - 1


def get(address: str, context: ssl.SSLContext, seconds: float) -> http.client.HTTPResponse:
    """The login goes only to the address's own host, and a redirect only to another web address."""
    parts = urlsplit(address)
    host, logins = parts.netloc.rpartition("@")[2], request.HTTPPasswordMgrWithDefaultRealm()
    if parts.username is not None:
        login = unquote(parts.username), unquote(parts.password or "")
        logins.add_password(None, f"{parts.scheme}://{host}/", *login)
    opener = request.OpenerDirector()
    for handler in (
        request.ProxyHandler(),
        request.HTTPHandler(),
        request.HTTPSHandler(context=context),
        request.HTTPDigestAuthHandler(logins),
        request.HTTPBasicAuthHandler(logins),
        request.HTTPRedirectHandler(),
        request.HTTPErrorProcessor(),
        request.HTTPDefaultErrorHandler(),
        request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    plain = quote(parts._replace(netloc=host).geturl(), safe=string.punctuation)
    response: http.client.HTTPResponse = opener.open(plain, timeout=seconds)
    return response


def pictures_in(response: http.client.HTTPResponse) -> tuple[object, str | None] | None:
    """A multipart stream or a snapshot as a file, with its format in FFmpeg. None for a video."""
    kind, start = response.headers.get_content_type(), response.read(_SNIFFED)
    if kind.startswith("multipart/"):
        start = (start + response.readline(1024)).lstrip()
        # Small boards put the boundary after each picture, so the first has none before it.
        first = b"--\r\n" if re.match(rb"[\w-]+:", start) else b""
        return _Body(first + start, response), "mpjpeg"
    is_video = kind.startswith("video/") or re.search(r"\.mjpe?g$", urlsplit(response.url).path)
    if start.startswith(_JPEG) and (kind.startswith("image/") or not is_video):
        return _Body(start, response), "mjpeg"
    if kind.startswith("image/"):
        return io.BytesIO(start + response.read(_LARGEST_SNAPSHOT)), None
    return None


def is_endless(response: http.client.HTTPResponse) -> bool:
    """Whether its length is a camera's way to say "no end", such as 2147483647 or 999999999."""
    stated = response.headers.get("Content-Length", "")
    length = int(stated) if re.fullmatch(r"[0-9]{1,30}", stated) else 0
    rounds = [n for n in (length, length + 1) if n.bit_count() == 1 or str(n).rstrip("0") == "1"]
    return length >= _LEAST_ENDLESS and bool(rounds)


class _Body:
    """Gives what has arrived, without waiting for more. A drop is its end."""

    def __init__(self, start: bytes, response: http.client.HTTPResponse) -> None:
        self._start, self._response = io.BytesIO(start), response

    def read(self, size: int) -> bytes:
        try:
            return self._start.read(size) or self._response.read1(size)
        except (OSError, http.client.HTTPException):
            return b""
