"""Low-rank Mahalanobis distances of one block of activations, overall and from each class.

The leading principal directions are whitened one by one and all others share one variance
(probabilistic PCA). That keeps the file small, and a singular covariance cannot arise.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.covariance import ledoit_wolf
from sklearn.utils.extmath import randomized_svd

from demur_calibrate.detectors.heads import Matrix

_VARIANCE_FLOOR = 0.02  # of a standardised channel's


@dataclass(frozen=True)
class Gaussian:
    """For standardised x: a = x @ whitening, and b = a @ within - class_means[class]."""

    whitening: Matrix
    within: Matrix
    class_means: Matrix
    # The distance in the remaining directions is residual_precision * (|x|^2 - variances . a^2).
    variances: Matrix
    residual_precision: float

    @classmethod
    def of(cls, x: Matrix, labels: NDArray[np.int64], classes: int, rank: int) -> "Gaussian":
        count, width = x.shape
        rank = max(1, min(rank, width, count // 4))
        _, singular, directions = randomized_svd(x.astype(np.float64), rank, random_state=0)
        variances = singular**2 / count + _VARIANCE_FLOOR
        whitening = directions.T / np.sqrt(variances)
        left = float((x.astype(np.float64) ** 2).sum() - (singular**2).sum()) / count
        precision = 1 / (left / (width - rank) + _VARIANCE_FLOOR) if rank < width else 0.0

        whitened = x @ whitening
        means = np.zeros((classes, rank))
        np.add.at(means, labels, whitened)
        # One imagined image at the overall mean steadies a class with few images, or none.
        means /= np.bincount(labels, minlength=classes)[:, None] + 1
        scatter = ledoit_wolf(whitened - means[labels], assume_centered=True)[0]
        spreads, axes = np.linalg.eigh(scatter)
        within = axes / np.sqrt(np.maximum(spreads, 0) + 1e-3)
        return cls(whitening, within, means @ within, variances, precision)
