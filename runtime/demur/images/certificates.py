"""Check a camera's TLS certificate before a password is sent to it."""

import socket
import ssl
from itertools import chain
from pathlib import Path
from typing import Any

from demur.errors import DemurError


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
