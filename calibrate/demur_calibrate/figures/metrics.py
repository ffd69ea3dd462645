"""Ranking metrics under row weights, which makes a bootstrap over groups cheap."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from demur.promises.binomial import CONFIDENCE
from demur.promises.threshold import rankable

Floats = NDArray[np.floating]
RESAMPLES = 300


class Ranking:
    """Errors are the positives. Scores are sorted once; tied ones move together."""

    def __init__(self, scores: Floats, is_error: NDArray[np.bool_]) -> None:
        self._levels = np.unique(-scores, return_inverse=True)[1]
        self._is_error = is_error

    def counts(self, weights: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """Errors and good images rejected as the threshold falls, from none to all."""
        caught, alarms = (
            np.concatenate([[0.0], np.bincount(self._levels, weights * side).cumsum()])
            for side in (self._is_error, ~self._is_error)
        )
        return caught, alarms

    def metrics(self, weights: Floats | float = 1.0) -> tuple[float, float, float]:
        """AUROC, average precision, and the false-positive rate where 95% of errors are caught."""
        caught, alarms = self.counts(weights)
        if not (caught[-1] and alarms[-1]):
            return np.nan, np.nan, np.nan
        recall, false_rate = caught / caught[-1], alarms / alarms[-1]
        precision = caught[1:] / np.maximum(caught + alarms, 1e-12)[1:]
        return (
            float(np.diff(false_rate) @ (recall[1:] + recall[:-1]) / 2),
            float(np.diff(recall) @ precision),
            float(false_rate[np.searchsorted(recall, 0.95 - 1e-12)]),
        )


def group_resamples(groups: NDArray[np.int64]) -> Iterator[NDArray[np.float64]]:
    """The resamples of a cluster bootstrap, which draws whole groups with replacement.

    Each has shape (images,), and says how often each image's group was drawn.
    """
    distinct, group_of = np.unique(groups, return_inverse=True)
    count = len(distinct)
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        times_drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        yield times_drawn[group_of].astype(float)


def augrc(scores: Floats, wrong: NDArray[np.bool_]) -> float:
    """The share of all images that are accepted and wrong, averaged over every share accepted
    (Traub et al. 2024). Lower is better."""
    mistakes, correct = np.array(Ranking(-scores, wrong).counts()) / len(scores)
    return float(np.diff(mistakes + correct) @ (mistakes[1:] + mistakes[:-1]) / 2)


def limit_rejecting(share: float, scores: Floats) -> float:
    """The lowest threshold that at most this share of the scores lies above."""
    falling = np.concatenate([np.sort(scores)[::-1], [-np.inf]])
    return float(falling[int(share * len(scores) + 1e-6)])


def is_clear(gains: Floats, groups: NDArray[np.integer]) -> bool:
    """Whether the rows' gains sum to more than 0, by a one-sided z-test over groups at 95%."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    return bool(sums.sum() > NormalDist().inv_cdf(CONFIDENCE) * sums.std() * len(sums) ** 0.5)


def softmax_doubt(logits: Floats, answers: NDArray[np.integer]) -> Floats:
    """log((1 - p) / p) of each answer: softmax confidence as a score that does not saturate."""
    own = np.arange(logits.shape[1]) == answers[:, None]
    with np.errstate(invalid="ignore"):
        others, answer = (np.logaddexp.reduce(np.where(m, -np.inf, logits), 1) for m in (own, ~own))
        return rankable(others - answer)
