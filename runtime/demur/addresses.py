"""Tell a camera's address from a file's path, and show it without its secrets."""

import re

# With one slash too: that is what `Path` leaves of an address.
_SCHEME = r"\b[a-z][a-z0-9+]{2,}:/+"
_DEVICE = re.compile(r"/dev/(video\d+|v4l/.+)")
_LOGIN = re.compile(rf"({_SCHEME}).*@", re.IGNORECASE)  # a password may hold any character
_FIELD = re.compile(r"((?:pass|pwd|pw|token|key|auth|secret|sig)\w*=)[^&\s]*", re.IGNORECASE)


def is_device(source: str) -> bool:
    return bool(_DEVICE.fullmatch(source))


def is_address(source: str) -> bool:
    return is_device(source) or bool(re.match(_SCHEME, source, re.IGNORECASE))


def without_password(text: str) -> str:
    """Cameras take one before the host, or as a field such as `?pwd=`."""
    if not (found := re.search(_SCHEME, text, re.IGNORECASE)):
        return text
    before, address = text[: found.start()], text[found.start() :]
    return before + _FIELD.sub(r"\1***", _LOGIN.sub(r"\1", address))
