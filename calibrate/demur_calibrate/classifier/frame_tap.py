"""A tap on the image itself: how much it varies between small blocks of pixels, and inside them.

The number of blocks is fixed, so the cost is the same at any size.
"""

import numpy as np
from scipy.linalg import helmert

from demur.images.preparing import Preparation
from demur_calibrate.folder.tensor_names import FRAME, PIXELS
from demur_calibrate.graph.builder import Builder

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
    indices = (pixels[..., None] * channels + np.arange(channels)).reshape(_BLOCKS, -1)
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
    weights = np.zeros((2, _BLOCKS, _AREA, WIDTH))  # on the blocks as they are, and centred
    for column, mask in chosen.items():
        weights[0, ..., column] = mask / max(mask.sum(), 1)
    weights[0, :, 0, BRIGHTNESS], weights[1, :, 0, BETWEEN] = 1 / pixels.size, 1 / (_BLOCKS - 1)
    weights /= (basis**2).sum(1)[:, None] * (channels * _SHRINK) ** 2

    flat = builder.op("Flatten", PIXELS)
    blocks = builder.op("Gather", flat, builder.constant(indices, np.int64), axis=1)
    parts = builder.op("MatMul", blocks, _SHRINK * basis.T.repeat(channels, 0))
    both = builder.op("MatMul", np.r_[np.eye(_BLOCKS), np.eye(_BLOCKS) - 1 / _BLOCKS], parts)
    squares = builder.op("Flatten", builder.op("Mul", both, both))
    builder.op("MatMul", squares, weights.reshape(-1, WIDTH), output=FRAME)


def _along(size: int) -> np.ndarray:
    """The pixels of each block. Where there is room it takes every second one, since resizing and
    compression make neighbours alike even in noise."""
    offsets = np.arange(_SIDE) * (2 if size >= 2 * _SIDE * _ACROSS else 1)
    corners = np.linspace(0, size - 1 - offsets[-1], _ACROSS).round().astype(np.int64)
    return (corners[:, None] + offsets).clip(0, size - 1)
