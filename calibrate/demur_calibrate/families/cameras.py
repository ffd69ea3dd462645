"""Changes of camera pipeline that leave a good image good.

People calibrate on saved files and run on raw frames. If only attacks had fine noise, a head would
learn "not a JPEG". So good and erroneous images of the fit part get the same mix of changes.
"""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from demur.images.decoding import decode
from demur.images.preparing import Pixels

_FILTERS = ("NEAREST", "BOX", "BILINEAR", "BICUBIC", "LANCZOS")
_SECOND_CHANGE = 0.3  # the chance that a changed image gets another on top


def _levels(values: NDArray[np.floating]) -> Pixels:
    return values.round().clip(0, 255).astype(np.uint8)


def _sensor_noise(pixels: Pixels, rng: Generator) -> Pixels:
    return _levels(pixels + rng.uniform(0.5, 3) * rng.standard_normal(pixels.shape, np.float32))


def _compression(pixels: Pixels, rng: Generator) -> Pixels:
    saved, quality = io.BytesIO(), int(rng.integers(80, 99))
    decode(pixels).save(saved, "JPEG", quality=quality, subsampling=int(rng.choice([0, 2])))
    return np.asarray(Image.open(saved)).reshape(pixels.shape)


def _resampler(pixels: Pixels, rng: Generator) -> Pixels:
    image, factor = decode(pixels), rng.uniform(1.3, 2.5)
    larger = round(factor * image.width), round(factor * image.height)
    back = Image.Resampling[rng.choice(_FILTERS)]
    resized = image.resize(larger, Image.Resampling.LANCZOS).resize(image.size, back)
    return np.asarray(resized).reshape(pixels.shape)


def _sharpening(pixels: Pixels, rng: Generator) -> Pixels:
    values = pixels.astype(np.float32)
    soft = ndimage.gaussian_filter(values, rng.uniform(0.5, 1), axes=(0, 1))
    return _levels(values + rng.uniform(0.2, 1) * (values - soft))


def _sixteen_bit_colour(pixels: Pixels, rng: Generator) -> Pixels:
    steps = 255 / np.array([31, 63, 31] if pixels.shape[2] == 3 else [63])
    return _levels((pixels / steps).round() * steps)


Change = Callable[[Pixels, Generator], Pixels]
FITTED_CHANGES: dict[str, Change] = {
    "sensor noise": _sensor_noise,
    "compression": _compression,
    "another resampler": _resampler,
    "sharpening": _sharpening,
}
# The last is never fitted, so that a report shows whether the lesson carries over.
CHANGES = FITTED_CHANGES | {"16-bit colour": _sixteen_bit_colour}


def any_change(pixels: Pixels, rng: Generator) -> Pixels:
    changes = list(FITTED_CHANGES.values())
    for at in rng.permutation(len(changes))[: 1 + (rng.random() < _SECOND_CHANGE)]:
        pixels = changes[at](pixels, rng)
    return pixels
