"""Operations on float images (height x width x channels, 0..1) that the generators share."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import fft, signal

from demur.images.preparing import Pixels

Picture = NDArray[np.floating]


def to_bytes(picture: Picture) -> Pixels:
    return np.clip(np.rint(picture * 255), 0, 255).astype(np.uint8)


def to_pillow(picture: Picture) -> Image.Image:
    return Image.fromarray(to_bytes(picture[..., 0] if picture.shape[2] == 1 else picture))


def from_pillow(image: Image.Image) -> Picture:
    return np.asarray(image, np.float32).reshape(image.height, image.width, -1) / 255


def zoomed(picture: Picture, factor: float, centre: tuple[float, float] = (0.5, 0.5)) -> Picture:
    height, width = picture.shape[:2]
    left, top = centre[0] * width * (1 - 1 / factor), centre[1] * height * (1 - 1 / factor)
    box = left, top, min(left + width / factor, width), min(top + height / factor, height)
    return from_pillow(to_pillow(picture).resize((width, height), Image.Resampling.BILINEAR, box))


def convolved(picture: Picture, kernel: Picture) -> Picture:
    reach = len(kernel) // 2
    padded = np.pad(picture, ((reach, reach), (reach, reach), (0, 0)), "symmetric")
    weights = (kernel / kernel.sum()).astype(np.float32)[..., None]
    return np.asarray(signal.fftconvolve(padded, weights, "valid", axes=(0, 1)))


def streak(length: float, angle: float) -> Picture:
    """The kernel of a straight motion that fades along its length."""
    reach = int(np.ceil(length))
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    return np.asarray(
        np.clip(1 - abs(across), 0, 1) * (along > -0.5) * np.exp(-2 * (along / length) ** 2)
    )


def fractal(shape: tuple[int, ...], slope: float, rng: np.random.Generator) -> Picture:
    """Noise in 0..1 whose amplitude falls as frequency ** -slope: 0 is white, 2 is cloudy."""
    frequency = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1]))
    frequency[0, 0] = 1
    spectrum = fft.rfft2(rng.standard_normal(shape, np.float32), axes=(0, 1))
    field = fft.irfft2(spectrum * (frequency**-slope)[..., None], shape[:2], axes=(0, 1))
    return np.asarray((field - field.min()) / (np.ptp(field) + 1e-12), np.float32)
