"""Hendrycks and Dietterich's 15 common corruptions at 5 severities, for any size and for grey.

Strengths follow ImageNet-C at 224 px; lengths scale with the square root of the image's size. The
images are like theirs, not equal to them: frost, for one, is drawn rather than photographed.
Three occlusions of our own hide a share of the image: a transfer that stopped, mud, a finger.
"""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from demur.images.preparing import Pixels
from demur_calibrate.families import textures
from demur_calibrate.families.textures import Picture

SEVERITIES = 5
_HIDDEN = (0.12, 0.22, 0.35, 0.5, 0.7)  # shares of the image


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


def _length_scale(x: Picture) -> float:
    return math.sqrt(min(x.shape[:2]) / 224)


def _plane(x: Picture) -> tuple[int, int, int]:
    return x.shape[0], x.shape[1], 1


def _gaussian_noise(x: Picture, deviation: float, rng: Generator) -> Picture:
    return x + deviation * math.sqrt(_length_scale(x)) * rng.standard_normal(x.shape, np.float32)


def _shot_noise(x: Picture, darkness: float, rng: Generator) -> Picture:
    photons = 1 / (darkness * _length_scale(x))
    return np.asarray(rng.poisson(x * photons) / photons)


def _impulse_noise(x: Picture, share: float, rng: Generator) -> Picture:
    hit = rng.random(x.shape) < share * _length_scale(x)
    return np.where(hit, rng.integers(0, 2, x.shape), x)


def _defocus_blur(x: Picture, radius: float, rng: Generator) -> Picture:
    radius *= _length_scale(x)
    offsets = np.arange(-math.ceil(radius), math.ceil(radius) + 1)
    return textures.convolved(x, np.clip(radius + 0.5 - np.hypot(offsets, offsets[:, None]), 0, 1))


def _displaced(x: Picture, shifts: Picture, order: int) -> Picture:
    places = np.indices(x.shape[:2]) + shifts
    planes = [
        ndimage.map_coordinates(p, places, order=order, mode="reflect")
        for p in np.moveaxis(x, 2, 0)
    ]
    return np.stack(planes, 2)


def _glass_blur(x: Picture, reach: float, rng: Generator) -> Picture:
    reach *= _length_scale(x)
    deviation = (reach / 3, reach / 3, 0)
    shifts = rng.normal(0, 0.7 * reach, (2, *x.shape[:2]))
    shuffled = _displaced(ndimage.gaussian_filter(x, deviation), shifts, 0)
    return np.asarray(ndimage.gaussian_filter(shuffled, deviation))


def _motion_blur(x: Picture, length: float, rng: Generator) -> Picture:
    kernel = textures.streak(length * _length_scale(x), rng.uniform(0, 2 * math.pi))
    return textures.convolved(x, kernel)


def _zoom_blur(x: Picture, zoom: float, rng: Generator) -> Picture:
    copies = [textures.zoomed(x, factor) for factor in np.linspace(1, 1 + zoom, 9)]
    return np.asarray(np.mean(copies, 0))


def _snow(x: Picture, amount: float, rng: Generator) -> Picture:
    scale = _length_scale(x)
    field = ndimage.gaussian_filter(rng.standard_normal(_plane(x), np.float32), 1.3 * scale)
    flakes = (field > np.quantile(field, 1 - 0.25 * amount)).astype(np.float32)
    falling = textures.streak(rng.uniform(6, 16) * scale, rng.uniform(0.25, 0.75) * math.pi)
    overcast = np.maximum(x, 1.5 * x.mean(2, keepdims=True) + 0.5)
    return np.asarray(x + 0.9 * amount * (overcast - x) + 1.2 * textures.convolved(flakes, falling))


def _frost(x: Picture, amount: float, rng: Generator) -> Picture:
    veins = 1 - np.abs(2 * textures.fractal(_plane(x), rng.uniform(0.8, 1.4), rng) - 1)
    ice = 0.55 * veins**5 + 0.55 * textures.fractal(_plane(x), 1.6, rng)
    tint = np.array([0.85, 0.95, 1.0])[-x.shape[2] :]
    return np.asarray((1.3 - 0.9 * amount) * x + amount * ice * tint)


def _fog(x: Picture, density: float, rng: Generator) -> Picture:
    cloud = textures.fractal(_plane(x), rng.uniform(1.5, 2.1), rng)
    return np.asarray((x + density * cloud) * x.max() / (x.max() + density))


def _brightness(x: Picture, lift: float, rng: Generator) -> Picture:
    value = x.max(2, keepdims=True) + 1e-4
    return np.asarray((x + 1e-4) * np.minimum(value + lift, 1) / value)


def _contrast(x: Picture, divisor: float, rng: Generator) -> Picture:
    mean = x.mean((0, 1))
    return np.asarray(mean + (x - mean) / divisor)


def _elastic_transform(x: Picture, reach: float, rng: Generator) -> Picture:
    scale = _length_scale(x)
    smooth = rng.uniform(1.5, 4) * scale
    field = ndimage.gaussian_filter(rng.standard_normal((2, *x.shape[:2])), (0, smooth, smooth))
    return _displaced(x, field * reach * scale / (field.std() + 1e-9), 1)


def _pixelate(x: Picture, block: float, rng: Generator) -> Picture:
    image = textures.to_pillow(x)
    small = max(1, round(image.width / block)), max(1, round(image.height / block))
    coarse = image.resize(small, Image.Resampling.BOX)
    return textures.from_pillow(coarse.resize(image.size, Image.Resampling.NEAREST))


def _jpeg_compression(x: Picture, loss: float, rng: Generator) -> Picture:
    file = io.BytesIO()
    textures.to_pillow(x).save(file, "JPEG", quality=round(1 / loss))
    return textures.from_pillow(Image.open(file))


@dataclass(frozen=True)
class Corruption:
    group: str
    apply: Callable[[Picture, float, Generator], Picture]
    strengths: tuple[float, ...]


CORRUPTIONS = {
    "gaussian-noise": Corruption("noise", _gaussian_noise, (0.08, 0.12, 0.18, 0.26, 0.38)),
    "shot-noise": Corruption("noise", _shot_noise, (1 / 60, 1 / 25, 1 / 12, 1 / 5, 1 / 3)),
    "impulse-noise": Corruption("noise", _impulse_noise, (0.03, 0.06, 0.09, 0.17, 0.27)),
    "defocus-blur": Corruption("blur", _defocus_blur, (3, 4, 6, 8, 10)),
    "glass-blur": Corruption("blur", _glass_blur, (1.6, 2.2, 3, 3.6, 4.5)),
    "motion-blur": Corruption("blur", _motion_blur, (6, 10, 16, 24, 30)),
    "zoom-blur": Corruption("blur", _zoom_blur, (0.11, 0.16, 0.21, 0.26, 0.33)),
    "snow": Corruption("weather", _snow, (0.2, 0.3, 0.36, 0.42, 0.5)),
    "frost": Corruption("weather", _frost, (0.4, 0.55, 0.65, 0.7, 0.78)),
    "fog": Corruption("weather", _fog, (1.2, 1.7, 2.2, 2.6, 3.2)),
    "brightness": Corruption("weather", _brightness, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "contrast": Corruption("digital", _contrast, (2.5, 3.3, 5, 10, 20)),
    "elastic-transform": Corruption("digital", _elastic_transform, (1, 1.5, 2, 2.6, 3.3)),
    "pixelate": Corruption("digital", _pixelate, (1.67, 2, 2.5, 3.3, 4)),
    "jpeg-compression": Corruption("digital", _jpeg_compression, (0.04, 0.055, 0.067, 0.1, 0.14)),
    "partial-frame": Corruption("occlusion", partial_frame, _HIDDEN),
    "mud": Corruption("occlusion", mud, _HIDDEN),
    "finger": Corruption("occlusion", finger, _HIDDEN),
}


def corrupt(image: Pixels, name: str, severity: int, rng: Generator) -> Pixels:
    """Strength varies by a tenth around the severity's, so that no exact value is learnt."""
    corruption = CORRUPTIONS[name]
    strength = corruption.strengths[severity - 1] * rng.uniform(0.9, 1.1)
    return textures.to_bytes(corruption.apply(image.astype(np.float32) / 255, strength, rng))
