"""Tell whether more errors of one sort would teach a linear head anything more."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

Activations = NDArray[np.floating]
_MOST_CHANNELS, _MOST_GOOD = 1024, 4000
_SHRINKAGE, _DRAWS = 0.3, 24


class LearningCurve:
    """The head is Fisher's discriminant, which costs next to nothing once the good images'
    covariance is known. Its margin is all that is learnt from how errors look."""

    def __init__(self, good: Activations) -> None:
        self._channels = slice(None, None, 1 + good.shape[1] // _MOST_CHANNELS)
        good = np.random.default_rng(0).permutation(good)[:_MOST_GOOD, self._channels]
        fitted, unseen = np.split(good.astype(np.float64), [2 * len(good) // 3])
        self._mean = fitted.mean(0)
        self._scale = fitted.std(0) + 0.1 * fitted.std(0).mean() + 1e-12
        fitted = (fitted - self._mean) / self._scale
        covariance = fitted.T @ fitted / len(fitted) + _SHRINKAGE * np.eye(fitted.shape[1])
        self._factor, self._good = cho_factor(covariance), (unseen - self._mean) / self._scale

    def gain(self, errors: Activations) -> float:
        """In AUROC on a quarter of the errors, from learning all of the others instead of half."""
        x, rng = (errors[:, self._channels] - self._mean) / self._scale, np.random.default_rng(0)
        gains = []
        for _ in range(_DRAWS):
            unseen, learnt = np.split(rng.permutation(x), [len(x) // 4])
            halves = [self._auroc(half, unseen) for half in np.array_split(learnt, 2)]
            gains.append(self._auroc(learnt, unseen) - np.mean(halves))
        return float(np.mean(gains))

    def _auroc(self, learnt: Activations, unseen: Activations) -> float:
        direction = cho_solve(self._factor, learnt.mean(0), check_finite=False)
        ranks = np.searchsorted(np.sort(self._good @ direction), unseen @ direction)
        return float(ranks.mean() / len(self._good))
