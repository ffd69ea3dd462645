"""Made-up streams of scored images, in which a promise's true share is known."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from demur.promises.promise import Escape, Promise
from demur.promises.sample import Sample
from demur.promises.setting import setting_or_none

RATE = 0.05
CONFIDENCES = (0.5, 0.8, 0.95)
PROMISES = {
    "--false-reject": Promise("false_reject", RATE),
    "--max-error": Promise("max_error", RATE),
    # The main promise is too lax to bind the escaping class.
    "--max-escape": Promise("max_error", 0.9, escapes=(Escape("good", 0, RATE),)),
}
_SHARED = 0.7  # of the variance of a score, that the images of a group have in common
_TRUE_IMAGES = 2_000_000


@dataclass(frozen=True)
class Population:
    held_out: int  # groups; as many again are fitted on
    sizes: Callable[[np.random.Generator, int], np.ndarray]
    long_are_hard: bool = False

    def draw(self, rng: np.random.Generator, count: int) -> Sample:
        """Of two classes. About one in seven answers is wrong, more often at higher scores."""
        sizes = self.sizes(rng, count)
        group = np.arange(count).repeat(sizes)

        def correlated() -> np.ndarray:
            common, own = rng.normal(size=count)[group], rng.normal(size=len(group))
            return np.asarray(_SHARED**0.5 * common + (1 - _SHARED) ** 0.5 * own)

        # Longer groups score worse, so a promise about groups would fail for images.
        score = correlated() + 0.2 * np.log(sizes / sizes.mean())[group]
        wrong = score + 0.6 * correlated() > 1.3
        truth = (rng.random(count) < 0.8)[group].astype(np.int64)
        if self.long_are_hard:  # some are sure mistakes, and the others are right but look strange
            long, sure = (sizes > 1)[group], (rng.random(count) < 0.3)[group]
            score = np.where(long, score + np.where(sure, -4, 4), score)
            wrong, truth = np.where(long, sure, wrong), truth | long
        return Sample(score, truth ^ wrong, group, truth)

    def data(self, rng: np.random.Generator) -> Sample:
        both = self.draw(rng, 2 * self.held_out)
        return replace(both[both.group < self.held_out], fitted=both[both.group >= self.held_out])


POPULATIONS = {
    "Single images": Population(400, lambda _, count: np.ones(count, np.int64)),
    "Equal groups": Population(400, lambda _, count: np.full(count, 15)),
    "Geometric sizes": Population(1500, lambda rng, count: rng.geometric(1 / 4, count)),
    "Rare long groups": Population(
        2000, lambda rng, count: np.where(rng.random(count) < 0.004, 12, 1), long_are_hard=True
    ),
}


@cache
def true_share(population: str, option: str) -> Callable[[float], float]:
    """The promised share at any threshold, on two million images or more."""
    rng, drawn = np.random.default_rng(1), POPULATIONS[population]
    stream = drawn.draw(rng, round(_TRUE_IMAGES / drawn.sizes(rng, 1000).mean()))
    stream = stream[np.argsort(stream.score)]
    right, others = ~stream.wrong, stream.truth != 0
    shares = {
        "--false-reject": 1 - np.r_[0, right.cumsum()] / right.sum(),
        "--max-error": np.r_[0, (~right).cumsum() / np.arange(1, len(right) + 1)],
        "--max-escape": np.r_[0, (others & ~right).cumsum()] / others.sum(),
    }[option]
    scores = stream.score
    return lambda threshold: float(shares[scores.searchsorted(threshold, "right")])


def true_shares(population: str, option: str, confidence: float, draws: int) -> np.ndarray:
    """Of the guards of so many calibrations; NaN for one that is refused."""
    rng, promise = np.random.default_rng(0), replace(PROMISES[option], confidence=confidence)
    share = true_share(population, option)
    samples = (POPULATIONS[population].data(rng) for _ in range(draws))
    settings = (setting_or_none(sample, promise, 2) for sample in samples)
    return np.array([share(one.limits(np.array([0]))[0]) if one else np.nan for one in settings])
