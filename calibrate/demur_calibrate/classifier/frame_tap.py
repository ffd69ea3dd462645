"""A tap on the image itself: how much it varies between small blocks of pixels, and inside them.

The number of blocks is fixed, so the cost is the same at any size.
"""

import numpy as np
from scipy.linalg import helmert

from demur.images.preparing import Preparation
from demur_calibrate.graph.builder import Builder
from demur_calibrate.tensor_names import FRAME, PIXELS

# The tap's columns, in squared levels of 0..255: the variance between blocks; that inside them, in
# the whole image, its top and its bottom; and the mean square. In white noise the first two agree.
COLUMNS = BETWEEN, INSIDE, INSIDE_TOP, INSIDE_BOTTOM, SQUARED_BRIGHTNESS = range(5)
WIDTH = len(COLUMNS)
_SIDE, _ACROSS = 4, 8  # pixels along a block, and blocks along the image
_AREA, _BLOCKS = _SIDE**2, _ACROSS**2
_BAND = 0.45  # of the height: a half, less what resizing blurs
_SHRINK = 1 / 64  # so that no square overflows 16-bit floats


def add_frame_tap(builder: Builder, preparation: Preparation) -> None:
    """Adds FRAME, N x 5: an analysis of variance of the channels' mean, over 64 blocks of 16."""
    height, width, channels = preparation.shape
    pixels, basis = _block_pixels(height, width), _helmert_basis()
    on_parts, on_centred_sums = _variance_weights(pixels // width, height, basis)

    def weighted_squares(x: str, weights: np.ndarray) -> str:
        in_levels = weights.reshape(-1, WIDTH) / (channels * _SHRINK) ** 2
        return builder.op("MatMul", builder.op("Mul", x, x), in_levels)

    flat = builder.reshape(PIXELS, -1, height * width, channels)
    picked = builder.op("Gather", flat, builder.constant(pixels, np.int64), axis=1)
    blocks = builder.reshape(picked, -1, _BLOCKS, _AREA * channels)
    parts = builder.op("MatMul", blocks, _SHRINK * basis.T.repeat(channels, 0))
    sums = builder.op("Gather", parts, builder.constant(0, np.int64), axis=2)
    centred_sums = builder.op("Sub", sums, builder.reduce("ReduceMean", sums))
    inside = weighted_squares(builder.op("Flatten", parts), on_parts)
    builder.op("Add", inside, weighted_squares(centred_sums, on_centred_sums), output=FRAME)


def _block_pixels(height: int, width: int) -> np.ndarray:
    """Each block's pixels as flat indices, blocks x 16.

    They run from the block's last row to its first, so that early contrasts keep to its bottom.
    """
    ys, xs = _along(height)[:, None, :, None], _along(width)[None, :, None, :]
    return np.asarray((ys * width + xs).reshape(_BLOCKS, _AREA)[:, ::-1])


def _helmert_basis() -> np.ndarray:
    """A block's parts, 16 x 16: its sum, then 15 orthogonal contrasts of its pixels.

    The weights are whole numbers, which leave exactly 0 of a flat block.
    """
    basis = helmert(_AREA, full=True)
    return np.asarray((basis / basis[:, :1]).round())


def _variance_weights(
    rows: np.ndarray, height: int, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns' weights on the squared parts, blocks x 16 x 5, and on the squared centred sums,
    blocks x 5. `rows` has the row of each block's pixels."""
    places, is_unread = (rows[:, None] + 0.5) / height, basis == 0
    is_contrast = np.broadcast_to(np.arange(_AREA) > 0, rows.shape)
    contrasts = {
        INSIDE: is_contrast,
        INSIDE_TOP: is_contrast & (is_unread | (places < _BAND)).all(2),
        INSIDE_BOTTOM: is_contrast & (is_unread | (places > 1 - _BAND)).all(2),
    }
    squared_lengths = (basis**2).sum(1)
    on_parts, on_centred_sums = np.zeros((_BLOCKS, _AREA, WIDTH)), np.zeros((_BLOCKS, WIDTH))
    for column, chosen in contrasts.items():
        on_parts[..., column] = chosen / max(chosen.sum(), 1) / squared_lengths
    on_parts[:, 0, SQUARED_BRIGHTNESS] = 1 / rows.size / squared_lengths[0]
    on_centred_sums[:, BETWEEN] = 1 / (_BLOCKS - 1) / squared_lengths[0]
    return on_parts, on_centred_sums


def _along(size: int) -> np.ndarray:
    """The pixels of each block. Where there is room it takes every second one, since resizing and
    compression make neighbours alike even in noise."""
    offsets = np.arange(_SIDE) * (2 if size >= 2 * _SIDE * _ACROSS else 1)
    corners = np.linspace(0, size - 1 - offsets[-1], _ACROSS).round().astype(np.int64)
    return (corners[:, None] + offsets).clip(0, size - 1)
