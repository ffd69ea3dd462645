"""Tell a camera's address from a file's path, and show it without its secrets."""

import os
import re

# With one slash too: that is what `Path` leaves of an address.
_SCHEME = r"[A-Za-z][A-Za-z0-9+]{2,}:/+"
_START = re.compile(rf"{_SCHEME}|[^/\\\s:]{{2,}}:(?!\\).*@")  # or a login with no scheme before it
_DEVICE = re.compile(r"/dev/(video\d+|v4l/.+)")
_PARTS = re.compile(rf"({_SCHEME})(?:[^/?#]*@)?([^?]*)(.*)", re.DOTALL)
_IN_TEXT = re.compile(rf"(?<![\w/.-]){_SCHEME}\S*")


def is_device(source: str) -> bool:
    return bool(_DEVICE.fullmatch(source))


def is_address(source: str) -> bool:
    return is_device(source) or bool(_START.match(source) and not os.path.lexists(source))


def without_password(source: str) -> str:
    """Cameras take one before the host, in the query, or in a field of the path."""
    if is_device(source) or not is_address(source):
        return source
    if not (parts := _PARTS.match(source)):
        return "***"
    scheme, place, query = parts.groups()
    if "@" in place + query:  # a password with / or ? in it leaves no telling where the host is
        return f"{scheme}***"
    return scheme + re.sub(r"[^/]*=.*", "***", place)


def without_passwords(text: str) -> str:
    return _IN_TEXT.sub(lambda found: without_password(found[0]), text)
