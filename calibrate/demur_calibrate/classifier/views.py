"""The slightly changed views that a second look may take. A new one is a row of VIEWS."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from demur.images.preparing import Pixels
from demur_calibrate.arrays import Indices

# From the places along one axis, those to read instead. Several readings are averaged.
Readings = Callable[[Indices], list[Indices]]


def _same(places: Indices) -> list[Indices]:
    return [places]


def _mirrored(places: Indices) -> list[Indices]:
    return [places[::-1]]


def _shifted(places: Indices) -> list[Indices]:
    return [np.maximum(places - max(len(places) // 32, 1), 0)]


def _zoomed(places: Indices) -> list[Indices]:
    inside = 0.9 * places + 0.1 * places.mean()
    return [np.round(inside + side).astype(np.int64) for side in (-0.25, 0.25)]


def _blurred(places: Indices) -> list[Indices]:
    return [places, np.maximum(places - 1, 0)]


@dataclass(frozen=True)
class View:
    rows: Readings
    columns: Readings

    def of(self, pixels: Pixels) -> Pixels:
        """What the graph makes of this image, but rounded to whole levels."""
        values = pixels.astype(np.float32)
        for axis, readings in enumerate((self.rows, self.columns)):
            places = readings(np.arange(pixels.shape[axis]))
            values = np.mean([values.take(indices, axis) for indices in places], 0)
        return values.round().astype(np.uint8)


VIEWS = {
    "mirror": View(_same, _mirrored),
    "shift right": View(_same, _shifted),
    "shift down": View(_shifted, _same),
    "zoom": View(_zoomed, _zoomed),
    "blur": View(_blurred, _blurred),
}
