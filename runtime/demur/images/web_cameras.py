"""Ask a web server what an address holds. FFmpeg would guess from the suffix and length."""

import http.client
import io
import re
import ssl
import string
from urllib import request
from urllib.parse import quote, unquote, urlsplit

_JPEG, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_PLAYLISTS = (b"#EXT", b"<", b"\xef\xbb\xbf")  # HLS, DASH, and either with a byte order mark
_SNIFFED, _MOST_HEADERS = 4, 20
_LARGEST_SNAPSHOT = 2**26  # bytes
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
        request.HTTPCookieProcessor(),
        request.HTTPErrorProcessor(),
        request.HTTPDefaultErrorHandler(),
        request.UnknownHandler(),
    ):
        opener.add_handler(handler)
    plain = quote(parts._replace(netloc=host).geturl(), safe=string.punctuation)
    response: http.client.HTTPResponse = opener.open(plain, timeout=seconds)
    return response


def as_file(response: http.client.HTTPResponse) -> tuple[object, str | None] | None:
    """What FFmpeg can read from this very response, and its name for the format if that is known.
    None for a recording or a playlist, in which it must seek or follow addresses itself."""
    kind, start = response.headers.get_content_type(), response.read(_SNIFFED)
    if kind.startswith("multipart/") or start.lstrip().startswith(b"--"):
        return _multipart(start, response)
    if kind == "image/gif" or start.startswith(_PLAYLISTS):
        return None
    is_jpeg = start.startswith(_JPEG)
    if response.length is None or is_endless(response):
        if is_jpeg or not kind.startswith("image/"):
            return _Body(start, response), "mjpeg" if is_jpeg else None
    elif not (is_jpeg or kind.startswith("image/")) or response.length > _LARGEST_SNAPSHOT:
        return None
    content = start + response.read(_LARGEST_SNAPSHOT)
    if is_jpeg and not kind.startswith("image/") and _JPEG_END + _JPEG in content:
        return None  # a recording of many
    return io.BytesIO(content), "mjpeg" if is_jpeg else "image2pipe"


def _multipart(start: bytes, response: http.client.HTTPResponse) -> tuple[object, str]:
    for _ in range(_MOST_HEADERS):
        start += (line := response.readline(1024))
        if not line.strip() and b":" in start:
            break
    usual = (rb"\A\s*(--|[\w-]+:)", rb"content-length:", rb"content-type: *image/jpeg\s")
    if not all(re.search(pattern, start.lower()) for pattern in usual):
        return _Body(start, response), "mjpeg"  # which finds each picture when the next one begins
    # Small boards put the boundary after each picture, so the first has none before it.
    first = b"--\r\n" if re.match(rb"\s*[\w-]+:", start) else b""
    return _Body(first + start.lstrip(), response), "mpjpeg"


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
