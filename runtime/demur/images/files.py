"""Open an image file, and refuse one that does not say which picture it holds."""

import contextlib
import functools
import os
import re
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from demur.errors import ImageError
from demur.limits import MAX_PIXELS

_HEIF = (".heic", ".heif", ".hif")
SUFFIXES = frozenset(
    [
        *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pgm", ".png"),
        *(".ppm", ".tif", ".tiff", ".webp", *_HEIF),
    ]
)
_WITH_PAGES = ("AVIF", "GIF", "PNG", "TIFF", "WEBP")  # others' further pictures are previews
_BITS_A_SAMPLE, _PHOTOMETRIC, _PLANAR = 258, 262, 284  # TIFF's tags
# Where PNG, AVIF and an ICC profile give the colour primaries, and then the transfer function.
_TRANSFER_IN = {"PNG": rb"\0\0\0\x04cICP.(.)", "AVIF": rb"colrnclx\0.\0(.)"}
_TRANSFER_IN_PROFILE = rb"cicp\0\0\0\0.(.)"
_HEADER_BYTES = 2**16


def open_image(file: str | os.PathLike[str] | IO[bytes]) -> Image.Image:
    reads_heif = _heif_is_registered()
    try:
        picture = Image.open(file)
    except UnidentifiedImageError as error:
        if str(file).lower().endswith(_HEIF) and not reads_heif:
            raise ImageError(
                "Reading HEIC needs pillow-heif. Install demur's `heic` extra."
            ) from error
        raise
    with contextlib.ExitStack() as stack:
        stack.enter_context(picture)
        _refuse_pages(picture)
        stack.pop_all()
    return picture


@functools.cache
def _heif_is_registered() -> bool:
    try:
        from pillow_heif import register_heif_opener
    except ModuleNotFoundError:
        return False
    register_heif_opener()
    return True


def _refuse_pages(picture: Image.Image) -> None:
    if picture.format not in _WITH_PAGES or not getattr(picture, "is_animated", False):
        return
    if picture.format == "TIFF":
        width, height = picture.size
        picture.seek(1)
        is_preview = picture.width < 0.6 * width and picture.height < 0.6 * height
        picture.seek(0)
        if is_preview:
            return
    raise ImageError(
        "The file holds several pages or frames, and one verdict cannot cover them. "
        "Save each as a file of its own."
    )


def check_encoding(picture: Image.Image) -> None:
    """Refuse what Pillow would misread in silence. Ask before loading, while it has the file."""
    refuse_hdr(picture.info.get("nclx_profile", {}).get("transfer_characteristics"))
    places = [(_TRANSFER_IN_PROFILE, picture.info.get("icc_profile") or b"")]
    if picture.format in _TRANSFER_IN and (file := getattr(picture, "fp", None)):
        at, _ = file.tell(), file.seek(0)
        places.append((_TRANSFER_IN[picture.format], file.read(_HEADER_BYTES)))
        file.seek(at)
    for pattern, content in places:
        if found := re.search(pattern, content, re.DOTALL):
            refuse_hdr(ord(found[1]))
    tags = getattr(picture, "tag_v2", {})
    bits = tags.get(_BITS_A_SAMPLE, ())
    if tags.get(_PLANAR) == 2 and len(bits) > 1 and max(bits) > 8:
        raise ImageError(
            "The TIFF has more than 8 bits and a plane for each colour, which cannot be read. "
            "Save it with the colours interleaved, or as PNG."
        )


def is_loaded_inverted(picture: Image.Image) -> bool:
    """In a TIFF where zero is white, Pillow mends 8 bits but not 16."""
    return picture.mode.startswith("I") and getattr(picture, "tag_v2", {}).get(_PHOTOMETRIC) == 0


def stored_bits(picture: Image.Image) -> int:
    """Of one sample. Ask before loading: Pillow then forgets that colour had 16."""
    if picture.mode.startswith("I"):
        return 12 if getattr(picture, "tag_v2", {}).get(_BITS_A_SAMPLE) == (12,) else 16
    tiles = getattr(picture, "tile", ())
    deep = any(f";16{order}" in str(tile.args) for tile in tiles for order in "BLN")
    return 16 if deep else 8


def is_scaled(values: NDArray[Any], exact: bool = True) -> bool:
    """Whether 16-bit values use their range. Those that seem never to have been scaled are refused:
    cameras put 10, 12 or 14 bits at the bottom of 16, and the file does not say so."""
    top = int(values.max())
    if top >= 2**14:
        return True
    if not top or (exact and not ((values % 257).any() and (values % 4).any())):
        return False  # black, or fewer bits that were scaled up: the picture really is dark
    raise ImageError(
        f"The image has 16 bits but no value above {top:,} of 65,535, so it is either very dark "
        f"or {top.bit_length()}-bit data that was never scaled. Scale it to the full range, or "
        "save it with 8 bits."
    )


def refuse_unscaled(picture: Image.Image) -> None:
    if picture.mode.startswith("I"):
        is_scaled(np.asarray(picture))
    else:  # Pillow keeps only the upper 8 bits of colour
        is_scaled(257 * np.asarray(picture.convert("RGB")).max(keepdims=True).astype(int), False)


def refuse_hdr(transfer: int | None) -> None:
    """By ITU-T H.273's code for the transfer function."""
    if name := {16: "PQ", 18: "HLG"}.get(transfer or 0):
        raise ImageError(
            f"The picture is HDR ({name}), and would look washed out to the classifier. Turn HDR "
            "off in the camera, or export the file as SDR."
        )


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ImageError(
            f"The image takes {width} x {height} pixels; the limit is {MAX_PIXELS:,}. "
            "Crop it or scale it down."
        )
