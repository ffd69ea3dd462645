"""A tap on the image itself: how much it varies between small blocks of pixels, and inside them.

The number of blocks is fixed, so the cost is the same at any size.
"""

import numpy as np
from scipy.linalg import helmert

from demur.images.preparing import Preparation
from demur_calibrate.graph.builder import Builder
from demur_calibrate.tensor_names import FRAME, PIXELS

# In squared levels of 0..255. White noise has as much variance between blocks as inside them.
COLUMNS = BETWEEN, INSIDE, INSIDE_TOP, INSIDE_BOTTOM, BRIGHTNESS = range(5)
WIDTH = len(COLUMNS)
_SIDE, _ACROSS = 4, 8  # pixels along a block, and blocks along the image
_AREA, _BLOCKS = _SIDE**2, _ACROSS**2
_BAND = 0.45  # of the height: a half, less what resizing blurs
_SHRINK = 1 / 64  # so that no square overflows 16-bit floats


def add_frame_tap(builder: Builder, preparation: Preparation) -> None:
    height, width, channels = preparation.shape
    ys, xs = _along(height)[:, None, :, None], _along(width)[None, :, None, :]
    # A block's pixels run from its last row to its first, so early contrasts keep to its bottom.
    pixels = (ys * width + xs).reshape(_BLOCKS, _AREA)[:, ::-1]
    # A block's sum, then its contrasts. Whole weights leave exactly 0 of a flat block.
    basis = helmert(_AREA, full=True)
    basis = (basis / basis[:, :1]).round()

    rows, reads = pixels[:, None] // width + 0.5, basis != 0
    is_contrast = np.broadcast_to(np.arange(_AREA) > 0, pixels.shape)
    chosen = {
        INSIDE: is_contrast,
        INSIDE_TOP: is_contrast & (~reads | (rows < _BAND * height)).all(2),
        INSIDE_BOTTOM: is_contrast & (~reads | (rows > (1 - _BAND) * height)).all(2),
    }
    # From squared parts to variances, in squared levels of the channels' mean.
    units = 1 / ((basis**2).sum(1) * (channels * _SHRINK) ** 2)
    on_parts, on_centred_sums = np.zeros((_BLOCKS, _AREA, WIDTH)), np.zeros((_BLOCKS, WIDTH))
    for column, mask in chosen.items():
        on_parts[..., column] = units * mask / max(mask.sum(), 1)
    on_parts[:, 0, BRIGHTNESS] = units[0] / pixels.size
    on_centred_sums[:, BETWEEN] = units[0] / (_BLOCKS - 1)

    def weighted_squares(x: str, weights: np.ndarray) -> str:
        return builder.op("MatMul", builder.op("Mul", x, x), weights.reshape(-1, WIDTH))

    flat = builder.reshape(PIXELS, -1, height * width, channels)
    picked = builder.op("Gather", flat, builder.constant(pixels, np.int64), axis=1)
    blocks = builder.reshape(picked, -1, _BLOCKS, _AREA * channels)
    parts = builder.op("MatMul", blocks, _SHRINK * basis.T.repeat(channels, 0))
    sums = builder.op("Gather", parts, builder.constant(0, np.int64), axis=2)
    centred_sums = builder.op("Sub", sums, builder.reduce("ReduceMean", sums))
    inside = weighted_squares(builder.op("Flatten", parts), on_parts)
    builder.op("Add", inside, weighted_squares(centred_sums, on_centred_sums), output=FRAME)


def _along(size: int) -> np.ndarray:
    """The pixels of each block. Where there is room it takes every second one, since resizing and
    compression make neighbours alike even in noise."""
    offsets = np.arange(_SIDE) * (2 if size >= 2 * _SIDE * _ACROSS else 1)
    corners = np.linspace(0, size - 1 - offsets[-1], _ACROSS).round().astype(np.int64)
    return (corners[:, None] + offsets).clip(0, size - 1)
