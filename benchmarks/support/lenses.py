"""What befalls a camera in the field, at any strength from 0 to 1. None of it is demur's own."""

from collections.abc import Callable

import cv2
import numpy as np

import demur


def _mud(images: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """One soft blot, which stays where it is."""
    height, width = images.shape[1:3]
    y, x = np.ogrid[:height, :width]
    distance = np.hypot(y / height - 0.65, x / width - 0.35)
    cover = np.clip((0.8 * strength - distance) / 0.1, 0, 0.95)[..., None]
    return np.asarray(images + cover * (np.array([70, 52, 34])[: images.shape[3]] - images))


def _defocus(images: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    sigma = 0.01 + strength * images.shape[1] / 8
    return np.stack([cv2.GaussianBlur(one, (0, 0), sigma) for one in images]).reshape(images.shape)


def _darkness(images: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(images * 0.02**strength + rng.normal(0, min(10 * strength, 1), images.shape))


FAULTS: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "Mud": _mud,
    "Defocus": _defocus,
    "Darkness": _darkness,
}


def spoilt(guard: demur.Guard, images: np.ndarray, fault: str, share: float) -> list[demur.Verdict]:
    """The verdicts at the least strength that gets this share rejected."""

    def judged(some: np.ndarray, strength: float) -> list[demur.Verdict]:
        changed = FAULTS[fault](some.astype(np.float32), strength, np.random.default_rng(0))
        return guard.predict_batch(changed.round().clip(0, 255).astype(np.uint8))

    low, high = 0.0, 1.0
    sample = images[:: 1 + len(images) // 2800]
    for _ in range(7):
        middle = (low + high) / 2
        enough = np.mean([verdict.rejected for verdict in judged(sample, middle)]) >= share
        low, high = (low, middle) if enough else (middle, high)
    return judged(images, high)
