"""A tap on the image itself: how much each part of it varies, from a fixed sample of pixels.

A sample keeps the cost the same at any size. All columns are in levels of 0..255.
"""

import numpy as np
from numpy.typing import NDArray

from demur.images.preparing import Preparation
from demur_calibrate.folder.tensor_names import FRAME, PIXELS
from demur_calibrate.graph.builder import Builder

# Top, bottom, left and right, as shares of the image: all of it, then bands along each edge.
REGIONS = [
    (0.0, 1.0, 0.0, 1.0),
    *(
        region
        for depth in (1 / 2, 3 / 8, 1 / 4)
        for region in (
            (0.0, depth, 0.0, 1.0),
            (1 - depth, 1.0, 0.0, 1.0),
            (0.0, 1.0, 0.0, depth),
            (0.0, 1.0, 1 - depth, 1.0),
        )
    ),
]
# The columns: each region's variation and mean level, then the mean difference between
# neighbouring pixels, and between pixels anywhere.
VARIATION, LEVEL, NEAR, ANYWHERE = 0, len(REGIONS), 2 * len(REGIONS), 2 * len(REGIONS) + 1
WIDTH = ANYWHERE + 1
_SITES = 512


def add_frame_tap(builder: Builder, preparation: Preparation) -> None:
    size, turn = np.array(preparation.shape[:2]), np.arange(_SITES)
    # An additive sequence covers the image evenly, and keeps step with no pattern in it.
    sites = (np.outer(turn + 1, [0.7548776662, 0.5698402910]) % 1 * size).astype(np.int64)
    channel = turn % preparation.channels

    def moved(step: NDArray[np.int64]) -> NDArray[np.int64]:
        back = np.maximum(sites - step, 0)
        return np.asarray(np.where(sites + step < size, sites + step, back))

    def flat(places: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray((places[:, 0] * size[1] + places[:, 1]) * preparation.channels + channel)

    def inside(places: NDArray[np.int64], region: tuple[float, ...]) -> NDArray[np.bool_]:
        shares = (places + 0.5) / size
        return np.asarray(((shares > region[::2]) & (shares < region[1::2])).all(1))

    local, near = moved(np.maximum(size // 10, 1)), moved(np.eye(2, dtype=np.int64)[turn % 2])
    partners = local, near, np.roll(sites, 101, 0)
    # Rows: the differences from each of the three partners, then the sites' own values.
    weights = np.zeros((4, _SITES, WIDTH))
    for at, region in enumerate(REGIONS):
        weights[0, :, VARIATION + at] = inside(sites, region) & inside(local, region)
        weights[3, :, LEVEL + at] = inside(sites, region)
    weights[1, :, NEAR] = weights[2, :, ANYWHERE] = 1
    weights = weights.reshape(-1, WIDTH) / np.maximum(weights.sum((0, 1)), 1)

    pixels = builder.op("Flatten", PIXELS)

    def gathered(*places: NDArray[np.int64]) -> str:
        indices = builder.constant(np.concatenate([*map(flat, places)]), np.int64)
        return builder.op("Gather", pixels, indices, axis=1)

    own = gathered(sites)
    differences = builder.op(
        "Abs", builder.op("Sub", builder.concat([own] * 3), gathered(*partners))
    )
    builder.op("MatMul", builder.concat([differences, own]), weights, output=FRAME)
