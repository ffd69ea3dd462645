"""Feinman et al.'s matched noise: as large as an attack's change, but in no chosen direction."""

import numpy as np
from numpy.typing import NDArray

from demur.images.preparing import Pixels


def change_sizes(originals: Pixels, attacked: Pixels) -> NDArray[np.float32]:
    """For each image: the change's L2 norm on a 0..1 scale, and how many values it touched."""
    change = (attacked.astype(np.float32) - originals).reshape(len(originals), -1) / 255
    return np.stack([np.linalg.norm(change, axis=1), (change != 0).sum(1)], 1).astype(np.float32)


def matched_noise(
    image: Pixels, size: NDArray[np.float32], sparse: bool, rng: np.random.Generator
) -> Pixels:
    """Flip as many values to black or white as a sparse attack changed; for any other, add
    Gaussian noise of the same L2 norm."""
    if sparse:
        flipped = image.flatten()
        chosen = rng.choice(image.size, int(size[1]), replace=False)
        flipped[chosen] = np.where(flipped[chosen] < 128, 255, 0)
        return flipped.reshape(image.shape)
    noise = rng.standard_normal(image.shape, np.float32)
    wanted = 255 * float(size[0])
    deviation = wanted / np.sqrt(image.size)
    for _ in range(5):  # clipping and rounding change the norm
        noisy = np.clip(np.rint(image + deviation * noise), 0, 255)
        deviation *= np.clip(wanted / max(float(np.linalg.norm(noisy - image)), 1e-6), 0.5, 2)
    return np.asarray(noisy, np.uint8)
