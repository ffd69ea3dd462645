"""Notice that an H.264 stream has lost a frame which others are built on.

FFmpeg fills such a gap with a copy of the last picture, and says nothing. But every reference frame
counts `frame_num` up by one, whatever the frame rate. Sections are those of ITU-T H.264.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

_SLICE, _FIRST_SLICE, _SEQUENCE, _PICTURE = 1, 5, 7, 8  # types of unit; 5 starts the count again
_START_CODE = re.compile(b"\0\0\1")
_HEAD = 1024  # bytes of a unit, which hold all that is read of it
_PLAIN_PROFILES = (66, 77, 88)  # these state no chroma format


class _Bits:
    """Reading past the end raises ValueError."""

    def __init__(self, unit: bytes) -> None:
        content = unit[1:].replace(b"\0\0\3", b"\0\0")  # without what hides start codes
        self._bits, self._at = f"{int.from_bytes(content, 'big'):0{8 * len(content)}b}", 0

    def fixed(self, count: int) -> int:
        self._at += count
        return int(self._bits[self._at - count : self._at], 2)

    def golomb(self) -> int:
        """Section 9.1."""
        return self.fixed(2 * (self._bits.index("1", self._at) - self._at) + 1) - 1


@dataclass(frozen=True)
class _Sequence:
    planes_apart: bool
    number_bits: int
    has_fields: bool  # then the two fields of a frame share its number


def _sequence(bits: _Bits) -> tuple[int, _Sequence]:
    """A sequence parameter set and its id: section 7.3.2.1.1."""
    profile, _level, name, planes_apart = bits.fixed(8), bits.fixed(16), bits.golomb(), False
    if profile not in _PLAIN_PROFILES:
        full_colour = bits.golomb() == 3
        planes_apart = full_colour and bool(bits.fixed(1))
        _depths, _lossless = (bits.golomb(), bits.golomb()), bits.fixed(1)
        for index in range((12 if full_colour else 8) * bits.fixed(1)):
            if bits.fixed(1):
                _skip_scaling_list(bits, 16 if index < 6 else 64)
    number_bits, order_type = bits.golomb() + 4, bits.golomb()
    if order_type == 0:
        bits.golomb()
    elif order_type == 1:
        _always_zero, _offsets = bits.fixed(1), (bits.golomb(), bits.golomb())
        for _ in range(bits.golomb()):
            bits.golomb()
    _references, _gaps, _size = bits.golomb(), bits.fixed(1), (bits.golomb(), bits.golomb())
    return name, _Sequence(planes_apart, min(number_bits, 16), not bits.fixed(1))


def _skip_scaling_list(bits: _Bits, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = bits.golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if not scale:
            return


class FrameGaps:
    """Give it every packet of one stream, in order."""

    def __init__(self, extradata: bytes) -> None:
        self._sequences: dict[int, _Sequence] = {}
        self._sequence_of_picture: dict[int, int] = {}
        self._last: int | None = None  # the number of the last reference frame
        # MP4 and its kin put a length before each unit, and other containers a start code.
        self._length_bytes = 0
        if extradata[:1] == b"\1" and len(extradata) > 6:
            self._length_bytes = extradata[4] % 4 + 1
            units = _stored_sets(extradata)
        else:
            units = self._units(memoryview(extradata))
        self._read(units)

    def lost_before(self, packet: memoryview) -> bool:
        return self._read(self._units(packet))

    def _units(self, packet: memoryview) -> Iterator[bytes]:
        if not self._length_bytes or bytes(packet[:4]) == b"\0\0\0\1":
            for found in _START_CODE.finditer(packet):
                yield bytes(packet[found.end() : found.end() + _HEAD])
            return
        at = 0
        while (start := at + self._length_bytes) < len(packet):
            at = start + int.from_bytes(packet[at:start], "big")
            yield bytes(packet[start : min(at, start + _HEAD)])

    def _read(self, units: Iterator[bytes]) -> bool:
        for unit in filter(None, units):
            # A unit that cannot be read is damaged, which is for the decoder to say.
            with contextlib.suppress(ValueError, KeyError):
                if (kind := unit[0] % 32) in (_SLICE, _FIRST_SLICE):
                    return self._skips_a_number(unit[:32])
                if kind == _SEQUENCE:
                    name, sequence = _sequence(_Bits(unit))
                    self._sequences[name] = sequence
                elif kind == _PICTURE:
                    name = (bits := _Bits(unit)).golomb()
                    self._sequence_of_picture[name] = bits.golomb()
        return False

    def _skips_a_number(self, unit: bytes) -> bool:
        """Sections 7.3.3 and 7.4.3."""
        bits = _Bits(unit)
        first_block, _slice_type, picture = bits.golomb(), bits.golomb(), bits.golomb()
        sequence = self._sequences[self._sequence_of_picture[picture]]
        if sequence.planes_apart:
            bits.fixed(2)
        number, last, is_reference = bits.fixed(sequence.number_bits), self._last, unit[0] >= 32
        self._last = number if is_reference else number - 1
        if last is None or unit[0] % 32 == _FIRST_SLICE:
            return False
        step = (number - last) % 2**sequence.number_bits
        return step > 1 or (step == 0 and not (sequence.has_fields or first_block))


def _stored_sets(record: bytes) -> Iterator[bytes]:
    """The parameter sets in an AVCDecoderConfigurationRecord (ISO/IEC 14496-15)."""
    at = 5
    for most in (32, 256):  # sequences, then pictures
        count, at = int.from_bytes(record[at : at + 1], "big") % most, at + 1
        for _ in range(count):
            start = at + 2
            at = start + int.from_bytes(record[at:start], "big")
            yield record[start:at]
