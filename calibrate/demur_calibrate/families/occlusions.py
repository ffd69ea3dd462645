"""Corruptions that hide a share of the image: a transfer that stopped, mud, a finger."""

import numpy as np
from numpy.random import Generator

from demur_calibrate.families import textures
from demur_calibrate.families.textures import Picture


def partial_frame(x: Picture, share: float, rng: Generator) -> Picture:
    """Decoders leave the rest black or grey."""
    result, kept = x.copy(), round((1 - share) * len(x))
    result[kept:] = rng.choice([0, 128 / 255])
    return result


def mud(x: Picture, share: float, rng: Generator) -> Picture:
    field = textures.fractal((*x.shape[:2], 1), rng.uniform(1.8, 2.6), rng)
    colour = np.array([0.42, 0.31, 0.2]) * rng.uniform(0.3, 1.2)
    return _covered(x, field, share, colour * (0.6 + 0.6 * field), edge=0.04)


def finger(x: Picture, share: float, rng: Generator) -> Picture:
    """Too near to be in focus, and red where light shines through it."""
    angle = rng.uniform(0, 2 * np.pi)
    y, z = np.meshgrid(*(np.linspace(-1, 1, size) for size in x.shape[:2]), indexing="ij")
    along, across = y * np.cos(angle) + z * np.sin(angle), z * np.cos(angle) - y * np.sin(angle)
    field = (along - rng.uniform(0.5, 2) * (across - rng.uniform(-0.4, 0.4)) ** 2)[..., None]
    colour = np.array([0.85, 0.45, 0.35]) * rng.uniform(0.15, 1)
    return _covered(x, field, share, colour * (1 - 0.15 * along[..., None]), edge=0.3)


def _covered(x: Picture, field: Picture, share: float, cover: Picture, edge: float) -> Picture:
    """Where the field is among its highest `share`."""
    opacity = np.clip(0.5 + (field - np.quantile(field, 1 - share)) / edge, 0, 1)
    cover = cover if x.shape[2] == 3 else cover.mean(2, keepdims=True)
    return np.asarray(x + opacity * (cover - x))
