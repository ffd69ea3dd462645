"""Open a camera, or a recording on a server. No password is sent to one that is not trusted."""

import contextlib
import http.client
import socket
import ssl
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from demur.addresses import is_ambiguous, is_device, without_password
from demur.errors import DemurError, ImageError
from demur.images import web_cameras
from demur.images.video_decoding import open_container, pyav

_PATIENCE = 5.0  # seconds, for an answer
_SCHEMES = ("rtsp://", "rtsps://", "http://", "https://")
_TLS_PORTS = {"https": 443, "rtsps": 322}
_NETWORK = {
    "protocol_whitelist": "http,https,tcp,tls,udp,rtp,crypto",  # a server cannot name a file
    "rtsp_flags": "prefer_tcp",  # UDP loses packets, and so frames
    "analyzeduration": "500000",
}
_PIPED = _NETWORK | {"protocol_whitelist": "none"}
_PICTURES = _PIPED | {"analyzeduration": "1", "probesize": "32"}  # the first tells all
_CHECK_THE_LOGIN = "Check the user name and the password"
_CHECK_THE_REST = "Check the address, and that the camera is on"


class Trust:
    """The system's certificates, or else only those in one PEM file."""

    def __init__(self, certificate: Path | None) -> None:
        try:
            self.context = ssl.create_default_context(cafile=certificate)
        except OSError as error:
            raise DemurError(
                f"Cannot read the certificate {certificate} ({error.strerror}). Give a PEM file."
            ) from None
        if certificate:
            # A camera's own certificate seldom names the address that it is reached at.
            self.context.check_hostname = False
            self.context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        self._file = certificate or ssl.get_default_verify_paths().cafile

    def for_ffmpeg(self) -> dict[str, str]:
        """Its own default differs by version, and it may not know where the system's file is."""
        return {"tls_verify": "1", **({"ca_file": str(self._file)} if self._file else {})}

    def checked_name(self, host: str, port: int, seconds: float) -> str:
        """The name that FFmpeg is to expect. It would call a bad certificate an input error."""
        with (
            socket.create_connection((host, port), seconds) as plain,
            self.context.wrap_socket(plain, server_hostname=host) as secure,
        ):
            shown: Any = secure.getpeercert()
        fields = [*shown.get("subjectAltName", ()), *chain(*shown.get("subject", ()))]
        names = [name for kind, name in fields if kind in ("DNS", "IP Address", "commonName")]
        return names[0] if names and not self.context.check_hostname else host


@dataclass(frozen=True)
class Connection:
    container: Any
    is_recording: bool  # a file on a server, every frame of which can wait
    response: http.client.HTTPResponse | None = None  # that the container reads

    def close(self) -> None:
        self.container.close()
        if self.response:
            self.response.close()


def connect(address: str, trust: Trust) -> Connection:
    shown = without_password(address)
    if not (is_device(address) or address.startswith(_SCHEMES)):
        raise ImageError(
            f"Cannot read {shown}. Give a string that starts with {', '.join(_SCHEMES)} or "
            "/dev/video."
        )
    if is_ambiguous(address):
        raise ImageError(
            "The camera's address has a /, ? or # in its password, or an @ after its host, so it "
            "can be read in two ways. Percent-encode them: / is %2F, ? is %3F, # is %23, @ is %40."
        )
    try:
        return _opened(address, trust)
    except (pyav().FFmpegError, OSError, ValueError, http.client.HTTPException) as error:
        cause, fix = _explained(error, address)  # the error itself holds the whole address
    raise ImageError(f"Cannot open {shown} ({cause}). {fix}.")


def _opened(address: str, trust: Trust) -> Connection:
    if is_device(address):
        return Connection(open_container(address, {}, format="v4l2", timeout=_PATIENCE), False)
    parts = urlsplit(address)
    if parts.scheme.startswith("http") and (connection := _from_one_response(address, trust)):
        return connection
    options = _NETWORK | trust.for_ffmpeg()
    if usual_port := _TLS_PORTS.get(parts.scheme):
        host, port = parts.hostname or "", parts.port or usual_port
        options["verifyhost"] = trust.checked_name(host, port, _PATIENCE)
    container = open_container(address, options, timeout=_PATIENCE)
    has_length = (container.size or 0) > 0 and container.format.name != "hls"
    return Connection(container, bool(container.duration or has_length))


def _from_one_response(address: str, trust: Trust) -> Connection | None:
    """Some cameras allow only one. None where FFmpeg must ask for itself."""
    try:
        response = web_cameras.get(address, trust.context, _PATIENCE)
    except HTTPError as error:
        if error.code != HTTPStatus.UNAUTHORIZED:
            raise
        error.close()
        return None  # FFmpeg knows more ways to log in
    except ValueError:  # one of those, which urllib refuses outright
        return None
    with contextlib.ExitStack() as unless_read:
        unless_read.callback(response.close)
        if not (found := web_cameras.as_file(response)):
            return None
        file, form = found
        container = open_container(file, dict(_PICTURES if form else _PIPED), format=form)
        unless_read.pop_all()
    is_recording = not (form or web_cameras.is_endless(response)) and bool(container.duration)
    return Connection(container, is_recording, response)


def _explained(error: Exception, address: str) -> tuple[str, str]:
    """Its cause and its fix, in words that hold no part of the address."""
    av = pyav()
    if isinstance(error, HTTPError):
        error.close()
        fix = _CHECK_THE_LOGIN if error.code in (401, 403) else _CHECK_THE_REST
        return f"the server answered {error.code}", fix
    reason = error.reason if isinstance(error, URLError) else error
    if isinstance(reason, ssl.SSLCertVerificationError):
        return (
            f"its TLS certificate is not trusted: {reason.verify_message}",
            "If the certificate is the camera's own, save it and give that file as --certificate",
        )
    cause = getattr(reason, "strerror", None) or type(reason).__name__
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return cause, _CHECK_THE_LOGIN
    if isinstance(error, av.InvalidDataError):
        return "it sends no video or picture", "Give the address of the stream, not of its page"
    if is_device(address) and not isinstance(error, av.FFmpegError):
        cause = "this build of PyAV reads no V4L2 device"
    return cause, _CHECK_THE_REST
