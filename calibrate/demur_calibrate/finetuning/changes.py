"""Random changes to a batch of training images, N x channels x height x width, in 0..1."""

import math

import numpy as np
import torch
from torch.nn import functional

_TURN, _ZOOM, _SHIFT, _WARPED = math.radians(7), 0.08, 0.05, 0.75
_CONTRAST = 0.4
_PATCHES = 4  # that would span the image


def warped(pixels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Most images slightly turned, zoomed and shifted; the rest keep the camera's own sharpness.

    None is mirrored, since that turns a left-hand sign into a right-hand one.
    """
    draws = rng.uniform(-1, 1, (4, len(pixels))) * (rng.random(len(pixels)) < _WARPED)
    return _moved(pixels, draws)


def strongly_changed(pixels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Each image warped twice as far, with another contrast, and with a patch of it covered.

    Pixels are picked, not blended: a network that learns from blur does worse on a blurred camera.
    """
    count, _, height, width = pixels.shape

    def for_each(values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=pixels.dtype, device=pixels.device)[:, None]

    def band(size: int) -> np.ndarray:
        places = np.arange(size) - rng.integers(size - size // _PATCHES + 1, size=(count, 1))
        return np.asarray((places >= 0) & (places < size // _PATCHES))

    moved = _moved(pixels, 2 * rng.uniform(-1, 1, (4, count)), "nearest")
    contrasts = rng.uniform(1 - _CONTRAST, 1 + _CONTRAST, (count, 1, 1))
    is_covered = band(height)[:, :, None] & band(width)[:, None]
    means = moved.mean((1, 2, 3), keepdim=True)
    return (means + for_each(contrasts * ~is_covered) * (moved - means)).clamp(0, 1)


def scrambled(pixels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Images turned by any angle and blended in pairs, which reaches classes that DATA lacks."""
    count = len(pixels)
    turned = _affine(
        pixels, rng.uniform(-np.pi, np.pi, count), np.ones(count), np.zeros((2, count))
    )
    shares = torch.tensor(rng.random((count, 1, 1, 1)), dtype=pixels.dtype, device=pixels.device)
    return shares * turned + (1 - shares) * pixels.roll(1, 0)


def _moved(pixels: torch.Tensor, draws: np.ndarray, mode: str = "bilinear") -> torch.Tensor:
    """`draws`, 4 x images, are the multiples of the usual turn, zoom and two shifts."""
    return _affine(pixels, _TURN * draws[0], 1 + _ZOOM * draws[1], _SHIFT * draws[2:], mode)


def _affine(
    pixels: torch.Tensor,
    angles: np.ndarray,
    zooms: np.ndarray,
    shifts: np.ndarray,
    mode: str = "bilinear",
) -> torch.Tensor:
    """Each image turned by its angle, zoomed, and shifted by shares of its width and height."""
    height, width = pixels.shape[2:]
    cos, sin = np.cos(angles) / zooms, np.sin(angles) / zooms
    rows = [[cos, -sin * height / width, 2 * shifts[0]], [sin * width / height, cos, 2 * shifts[1]]]
    matrices = torch.tensor(
        np.moveaxis(np.array(rows), 2, 0), dtype=pixels.dtype, device=pixels.device
    )
    grid = functional.affine_grid(matrices, list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, mode, padding_mode="border", align_corners=False)
