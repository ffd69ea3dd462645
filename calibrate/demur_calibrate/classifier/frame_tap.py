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
# Each region's columns: its mean level, then the mean difference of its pixels from ones a little
# way off, from their neighbours, and from ones anywhere.
MEASURES = LEVEL, VARIATION, NEAR, ANYWHERE = range(4)
WIDTH = len(REGIONS) * len(MEASURES)
_FEWEST_SITES, _MOST_SITES = 256, 512  # each costs as much as a few thousand multiply-adds


def add_frame_tap(builder: Builder, preparation: Preparation) -> None:
    size = np.array(preparation.shape[:2])
    turn = np.arange(np.clip(size.prod() // 4, _FEWEST_SITES, _MOST_SITES))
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
    indices = np.column_stack(
        [*map(flat, (sites, local, near, np.random.default_rng(0).permutation(sites)))]
    )
    differencing = -np.eye(len(MEASURES))
    differencing[LEVEL] = 1
    members = np.array([inside(sites, region) & inside(local, region) for region in REGIONS])

    pixels = builder.op("Flatten", PIXELS)
    sampled = builder.op("Gather", pixels, builder.constant(indices, np.int64), axis=1)
    measures = builder.op("Abs", builder.op("MatMul", sampled, differencing))
    means = builder.op("MatMul", members / np.maximum(members.sum(1, keepdims=True), 1), measures)
    builder.op("Flatten", means, output=FRAME)
