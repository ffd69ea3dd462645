"""Tell a camera's address from a file's path, and show it without its secrets."""

import os
import re

# With one slash too: that is what `Path` leaves of an address.
_SCHEME = r"[A-Za-z][A-Za-z0-9+]{2,}:/+"
_START = re.compile(rf"{_SCHEME}|[^/\\\s:]{{2,}}:(?!\\).*@")  # or a login with no scheme before it
_DEVICE = re.compile(r"/dev/(video\d+|v4l/.+)")
_PARTS = re.compile(rf"({_SCHEME})(?:[^/?#]*@)?([^?]*)(.*)", re.DOTALL)
_LOGIN = r"[^/\s:@]*:(?!\d+/)(?:[^/\n]*|[^@\n]*)@"  # its password may hold spaces; a port is none
_IN_TEXT = re.compile(
    rf"(?:(?<![\w/.-])|(?<=/)(?=rtsps?:|https?:))"
    rf"(?:{_SCHEME}(?:{_LOGIN})?\S*|(?<![/\\:])(?!hf[:_-]|timm:)\w{{2,}}:[^\s/\\]+@\S+)"
)
_AMBIGUOUS = re.compile(rf"{_SCHEME}(?:[^#]*=[^#]*#|[^/?#]*:[^/?#]*[/?#].*@)", re.DOTALL)
# Any other field might be a secret.
_CHOOSES_A_STREAM = re.compile(
    r"(?<![a-z0-9])(?:(?:ch|chn|chid|chan|channel|channelid|cam|camera|cameraid|idc|ids|input|"
    r"monitor|subtype|stream|streamtype|streamid|profile)=\d{1,4}|src=[a-z0-9_-]+)(?![a-z0-9])",
    re.IGNORECASE,
)


def is_device(source: str) -> bool:
    return bool(_DEVICE.fullmatch(source))


def is_address(source: str) -> bool:
    return is_device(source) or bool(_START.match(source) and not os.path.lexists(source))


def is_on_a_network(source: str) -> bool:
    return bool(_PARTS.match(source)) and is_address(source)


def is_ambiguous(address: str) -> bool:
    """Whether a part of its password could be taken for the host, and be sent there or shown."""
    return bool(_AMBIGUOUS.match(address))


def without_password(source: str) -> str:
    """Cameras take one before the host, in the query, or in a field of the path. Of the fields,
    only those stay that tell a recorder's channels apart."""
    if is_device(source) or not is_address(source):
        return source
    if not (parts := _PARTS.match(source)):
        return "***"
    scheme, place, query = parts.groups()
    if "@" in place + query:  # a password with / or ? in it leaves no telling where the host is
        return f"{scheme}***"
    fields = re.search(r"[^/]*=.*", place)
    kept = "&".join(_CHOOSES_A_STREAM.findall((fields[0] if fields else "") + query))
    return scheme + (f"{place[: fields.start()]}***" if fields else place) + (kept and f"?{kept}")


def without_passwords(text: str) -> str:
    def hidden(found: re.Match[str]) -> str:
        address = found[0].rstrip(".,:;)'\"") if "=" not in found[0] else found[0]
        shown = without_password(address)
        # After a field, a full stop may be the sentence's or the password's own.
        is_clean = found[0].rstrip(".,:;)'\"") == shown
        return found[0] if is_clean else shown + found[0][len(address) :]

    return _IN_TEXT.sub(hidden, text)
