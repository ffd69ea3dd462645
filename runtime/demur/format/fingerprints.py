"""Short hashes of prepared images: they find copies, and nothing can be rebuilt from them."""

import hashlib
from collections.abc import Iterable

from demur.images.preparing import Pixels

SIZE = 6
MAX_IN_CARD = 20_000


def fingerprint(pixels: Pixels) -> bytes:
    return hashlib.sha256(pixels.tobytes()).digest()[:SIZE]


def pack(fingerprints: Iterable[bytes]) -> bytes:
    """Past the cap, the smallest hashes are a uniform sample."""
    return b"".join(sorted(set(fingerprints))[:MAX_IN_CARD])


def unpack(packed: bytes) -> set[bytes]:
    return {packed[start : start + SIZE] for start in range(0, len(packed), SIZE)}


def overlap_warning(packed: bytes, fingerprints: Iterable[bytes]) -> str | None:
    known = unpack(packed)
    count = sum(candidate in known for candidate in fingerprints)
    if not count:
        return None
    return (
        f"{'At least ' if len(known) >= MAX_IN_CARD else ''}{count:,} of these images were also "
        "in the calibration, so the figures are not held out. Use images that it never saw."
    )
