"""Learn a model's input from its own preprocessing, by running that on probe images.

Configurations have too many dialects to be read. Flat colours show the scaling and the order of the
channels; textures of several shapes show which of our ways of resizing, if any, is the same.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from demur.errors import DemurError, first_line
from demur.format.card import TensorInput
from demur.images.preparing import Interpolation, Preparation, Resize, Rounding, prepare

# In levels of 255. Two libraries' resizing with one filter differs by a level here and there.
_MEAN_ERROR, _SCALING_ERROR = 0.6, 0.05
_PROPORTIONS = (
    (1.31, 1.93),
    (2.27, 1.49),
    (1.7, 1.7),
    (0.71, 0.87),
    (1.13, 1.42),
)  # to the model's
_COLOURS = ((0, 0, 0), (255, 255, 255), (200, 30, 90), (40, 120, 230))


@dataclass(frozen=True)
class OwnPreprocessing:
    run: Callable[[Image.Image], Any]  # to channels x height x width
    channels: int
    covers: Iterable[tuple[int, int]]  # sizes that it may scale to before cropping, likeliest first
    interpolation: Interpolation

    def __call__(self, picture: Image.Image) -> NDArray[np.float64]:
        try:
            return np.asarray(
                self.run(picture.convert("L" if self.channels == 1 else "RGB")), float
            )
        except Exception as error:  # anything that a hub's code can raise
            raise DemurError(
                f"The model's own preprocessing fails on an image ({first_line(error)}). "
                "Give the model as file.py:factory, with --size, --mean and --std."
            ) from error


def own_scaling(own: OwnPreprocessing) -> TensorInput | None:
    """None where it is not one scale and shift a channel."""
    tensors = [own(Image.new("RGB", (64, 64), colour)) for colour in _COLOURS]
    channels, height, width = tensors[0].shape
    black, white, *others = (tensor[:, height // 2, width // 2] for tensor in tensors)
    if not (white > black).all():
        return None
    levels = 255 * (np.array(others) - black) / (white - black)
    mode = "L" if channels == 1 else "RGB"
    given = np.array(
        [Image.new("RGB", (1, 1), c).convert(mode).getpixel((0, 0)) for c in _COLOURS[2:]]
    )
    mean, std = (tuple(float(f"{v:.6g}") + 0.0 for v in vs / (white - black)) for vs in (-black, 1))
    for bgr in (False, True):
        if np.abs(levels - given.reshape(2, -1)[:, :: -1 if bgr else 1]).max() < _SCALING_ERROR:
            return TensorInput("nchw", (channels, height, width), mean, std, bgr)
    return None


def own_preparation(own: OwnPreprocessing, form: TensorInput) -> tuple[Preparation, str | None]:
    """The nearest of ours, and how it differs, if it does."""
    _, height, width = form.shape
    probes = [
        _texture(round(height * down), round(width * across)) for down, across in _PROPORTIONS
    ]
    expected, per_level = [*map(own, probes)], form.scale_and_shift()[0][:, None, None]

    def errors(preparation: Preparation) -> Iterator[tuple[float, str]]:
        for probe, theirs in zip(probes, expected, strict=True):
            ours, size = form.from_pixels(prepare(probe, preparation)[None])[0], probe.size
            if ours.shape != theirs.shape:
                yield np.inf, "its result's size depends on the image's"
            else:
                error = float(np.abs((ours - theirs) / per_level).mean())
                yield (
                    error,
                    f"on an image of {size[0]} x {size[1]} it differs by {error:.1f} levels",
                )

    candidates = list(_candidates(own, form))
    for candidate in candidates:
        if all(error <= _MEAN_ERROR for error, _ in errors(candidate)):
            return candidate, None
    (_, difference), at = min((max(errors(one)), at) for at, one in enumerate(candidates))
    return candidates[at], difference


def _candidates(own: OwnPreprocessing, form: TensorInput) -> Iterator[Preparation]:
    channels: Any = form.shape[0]
    size, roundings = (form.shape[1], form.shape[2]), get_args(Rounding)
    covers = dict.fromkeys([*own.covers, size])
    for long_side, cover, resize, centring in product(
        roundings[::-1], covers, get_args(Resize), roundings
    ):
        yield Preparation(
            *size,
            channels,
            resize,
            own.interpolation,
            cover,
            centring,
            long_side,
            staged=True,
            direct=True,
        )


def _texture(height: int, width: int) -> Image.Image:
    """Fine enough that a shift by one pixel shows."""
    noise = np.random.default_rng(0).standard_normal((height, width, 3))
    smooth = ndimage.gaussian_filter(noise, 2, axes=(0, 1))
    return Image.fromarray((128 + 40 * smooth / smooth.std()).clip(0, 255).astype(np.uint8))
