"""Synthetic out-of-distribution images, made from two of the user's own."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import ImageDraw
from scipy import fft, ndimage

from demur.images.preparing import Pixels
from demur_calibrate.families import textures
from demur_calibrate.families.textures import Picture


def _shuffled_patches(x: Picture, other: Picture, rng: Generator) -> Picture:
    side = max(1, min(x.shape[:2]) // int(rng.choice([3, 4, 6, 8])))
    result = x.copy()
    for top in range(0, x.shape[0], side):
        for left in range(0, x.shape[1], side):
            patch = result[top : top + side, left : left + side]
            y, z = (rng.integers(x.shape[axis] - side + 1) for axis in (0, 1))
            piece = np.rot90(x[y : y + side, z : z + side], int(rng.integers(4)))
            patch[:] = piece[: patch.shape[0], : patch.shape[1]]
    return result


def _blend(x: Picture, other: Picture, rng: Generator) -> Picture:
    mask = textures.fractal((*x.shape[:2], 1), 2.5, rng)
    mask = np.clip(0.5 + rng.choice([0, 8]) * (mask - np.median(mask)), 0, 1)
    return np.asarray(mask * x + (1 - mask) * other[::-1])


def _scrambled_phase(x: Picture, other: Picture, rng: Generator) -> Picture:
    phase = np.angle(fft.rfft2(rng.standard_normal((*x.shape[:2], 1)), axes=(0, 1)))
    phase[0, 0] = 0
    spectrum = fft.rfft2(x, axes=(0, 1)) * np.exp(1j * phase)
    return np.asarray(fft.irfft2(spectrum, x.shape[:2], axes=(0, 1)))


def _close_up(x: Picture, other: Picture, rng: Generator) -> Picture:
    return textures.zoomed(x[::-1], rng.uniform(2, 5), (rng.random(), rng.random()))


def _tiled(x: Picture, other: Picture, rng: Generator) -> Picture:
    height, width = (max(1, size // int(rng.integers(3, 8))) for size in x.shape[:2])
    top, left = rng.integers(x.shape[0] - height + 1), rng.integers(x.shape[1] - width + 1)
    padding = (0, x.shape[0] - height), (0, x.shape[1] - width), (0, 0)
    return np.pad(x[top : top + height, left : left + width], padding, "symmetric")


def _turned(x: Picture, other: Picture, rng: Generator) -> Picture:
    turned = ndimage.rotate(x, rng.uniform(60, 300), reshape=False, order=1, mode="reflect")
    return np.asarray(turned[..., rng.permutation(x.shape[2])])


def _noise_field(x: Picture, other: Picture, rng: Generator) -> Picture:
    field = textures.fractal(x.shape, rng.uniform(0, 2.5), rng)
    if rng.random() < 0.4:
        field = 0.5 + 0.5 * np.sin(field * rng.uniform(2, 12) * math.pi)
    # A contrast near 0 gives the blank frame of a covered or dazzled camera.
    return rng.random() + (field - 0.5) * float(rng.choice([0.02, 0.5, 1, 2]))


def _drawing(x: Picture, other: Picture, rng: Generator) -> Picture:
    palette = np.concatenate([x, other]).reshape(-1, x.shape[2])
    canvas = textures.to_pillow(np.broadcast_to(np.median(palette, 0), x.shape))
    pen = ImageDraw.Draw(canvas)
    contrast = np.abs(palette - np.median(palette, 0)).sum(1).astype(float) ** 2 + 1e-9
    for ink in rng.choice(palette, rng.integers(1, 7), p=contrast / contrast.sum()):
        colour = tuple(textures.to_bytes(ink).tolist())
        points = (rng.uniform(0.05, 0.95, (rng.integers(3, 6), 2)) * canvas.size).ravel().tolist()
        if rng.random() < 0.3:
            pen.polygon(points, colour)
        else:
            pen.line(points, colour, max(1, round(canvas.width * rng.uniform(0.03, 0.2))), "curve")
    return np.asarray(ndimage.gaussian_filter(textures.from_pillow(canvas), (0.5, 0.5, 0)))


OOD_RECIPES: dict[str, Callable[[Picture, Picture, Generator], Picture]] = {
    "shuffled-patches": _shuffled_patches,
    "blend": _blend,
    "scrambled-phase": _scrambled_phase,
    "close-up": _close_up,
    "tiled": _tiled,
    "turned": _turned,
    "noise-field": _noise_field,
    "drawing": _drawing,
}


def synthetic_ood(image: Pixels, other: Pixels, name: str, rng: Generator) -> Pixels:
    pictures = (pixels.astype(np.float32) / 255 for pixels in (image, other))
    return textures.to_bytes(OOD_RECIPES[name](next(pictures), next(pictures), rng))
