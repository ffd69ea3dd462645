"""The checksum at the end of a guard file. It shows damage, not tampering.

It is one more metadata entry, appended to the bytes that it covers, so that any language can check
it without parsing them. CRC-32 catches every flipped bit, needs no library in C++, and is quick.
"""

import zlib

_ENTRY = b"\x72\x17\x0a\x0bdemur/crc32\x12\x08"  # protobuf: field 14, its key, 8 digits to follow
_DIGITS = 8


def sealed(content: bytes) -> bytes:
    return content + _ENTRY + _digits(content)


def is_sealed(content: bytes) -> bool:
    return content.endswith(_ENTRY, 0, -_DIGITS)


def is_intact(content: bytes) -> bool:
    return content.endswith(_digits(memoryview(content)[: -len(_ENTRY) - _DIGITS]))


def _digits(content: bytes | memoryview) -> bytes:
    return b"%08x" % zlib.crc32(content)
