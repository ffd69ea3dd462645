"""Harmless changes of camera pipeline, made with OpenCV and not with demur's code."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from benchmarks.support.cache import Arrays


def _noisy(image: np.ndarray) -> np.ndarray:
    noise = np.random.default_rng(int(image.sum())).normal(0, 2, image.shape)
    return np.asarray((image + noise).round().clip(0, 255), np.uint8)


def _saved(suffix: str, option: int, quality: int, image: np.ndarray) -> np.ndarray:
    content = cv2.imencode(suffix, image[..., ::-1], [option, quality])[1]
    return np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR))[..., ::-1]


def _resampled(image: np.ndarray) -> np.ndarray:
    larger = cv2.resize(image, None, fx=1.7, fy=1.7, interpolation=cv2.INTER_CUBIC)
    return cv2.resize(larger, image.shape[1::-1], interpolation=cv2.INTER_LINEAR)


def _sharpened(image: np.ndarray) -> np.ndarray:
    return cv2.addWeighted(image, 1.5, cv2.GaussianBlur(image, (0, 0), 1), -0.5, 0)


PIPELINES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Noise of 2 levels": _noisy,
    "JPEG 90": partial(_saved, ".jpg", cv2.IMWRITE_JPEG_QUALITY, 90),
    "Bilinear resize": _resampled,
    "Sharpening": _sharpened,
    "WebP 90 (never fitted)": partial(_saved, ".webp", cv2.IMWRITE_WEBP_QUALITY, 90),
}


def changed_copies(clean: Arrays, name: str) -> Arrays:
    images = clean["images"]
    # OpenCV reads any file back in colour.
    changed = np.stack([*map(PIPELINES[name], images.repeat(3 // images.shape[3], 3))])
    if images.shape[3] == 1:
        changed = changed[..., 1:2]
    return clean | {"images": changed}
