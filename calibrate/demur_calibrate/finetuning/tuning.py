"""Fine-tuning by cross-validation.

One network is trained without each fold, at a learning rate that is chosen on the first fold. The
tuned network is the mean of their weights (a model soup: Wortsman et al. 2022), so it has learnt
from every image. The folds' networks also show how it answers images that it has not seen.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from demur.images.preparing import Pixels
from demur_calibrate.arrays import Indices
from demur_calibrate.data.split import FOLDS
from demur_calibrate.finetuning.trainable import Trainable, Weights
from demur_calibrate.finetuning.training import Lesson

# No one learning-rate factor suits all: deep networks want less than small ones.
FACTORS = (0.001, 0.003, 0.01, 0.03)
RUNS = FOLDS + 2
Run = Callable[[int, float], Weights]  # trains without this fold, at this factor


@dataclass(frozen=True)
class Tuned:
    trainable: Trainable
    unaware: list[Weights]  # for each fold, the network that was trained without it

    @cached_property
    def weights(self) -> Weights:
        """The tuned network's: the mean of the folds' weights."""
        return {
            name: sum(one[name] for one in self.unaware) / len(self.unaware)  # type: ignore[misc]
            for name in self.unaware[0]
        }

    def cross_fitted(self, images: Pixels, folds: Indices) -> np.ndarray:
        """Each image's logits, from the network that did not see its fold."""
        logits = np.empty((len(images), self.trainable.classes), np.float32)
        for fold in np.unique(folds):
            logits[folds == fold] = self.trainable.logits(self.unaware[fold], images[folds == fold])
        return logits


def tune(trainable: Trainable, lesson: Lesson, folds: Indices, run: Run) -> Tuned:
    """A network for each fold, at the factor with the least log-loss on the first fold.

    `folds` has the fold of each of the lesson's images.
    """
    unseen = (folds == 0) & (lesson.labels >= 0)
    tried: dict[float, Weights] = {}
    losses: dict[float, float] = {}

    def attempt(factor: float) -> None:
        tried[factor] = run(0, factor)
        logits = trainable.logits(tried[factor], lesson.images[unseen])
        losses[factor] = float(log_losses(logits, lesson.labels[unseen]).mean())

    lowest, low, high, highest = FACTORS
    attempt(low)
    attempt(high)
    attempt(highest if losses[high] < losses[low] else lowest)
    best = min(losses, key=losses.__getitem__)
    return Tuned(trainable, [tried[best], *(run(fold, best) for fold in range(1, FOLDS))])


def log_losses(logits: np.ndarray, labels: Indices) -> np.ndarray:
    """-log p of each label, at the temperature that makes them likeliest. So it compares networks
    by how they rank, however sure each is. It is infinite where training has diverged."""
    if not np.isfinite(logits).all():
        return np.full(len(labels), np.inf)
    standard = logits.astype(float) / (logits.std(1).mean() + 1e-12)

    def at(log_scale: float) -> np.ndarray:
        logs = log_softmax(np.exp(log_scale) * standard, 1)
        return np.asarray(-logs[np.arange(len(labels)), labels])

    return at(minimize_scalar(lambda log_scale: at(log_scale).mean(), bounds=(-3, 2.5)).x)
