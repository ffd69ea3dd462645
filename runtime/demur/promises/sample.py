"""Clean, labelled images with their scores: the evidence for a promise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.promises.claim import Claim
from demur.promises.promise import Escape, Mask, Promise


@dataclass(frozen=True)
class Sample:
    """Images that nothing was fitted on."""

    score: NDArray[np.floating]
    answer: NDArray[np.int64]
    group: NDArray[np.int64]
    truth: NDArray[np.int64]  # -1 for none of the classes
    # The images that the detector was fitted on. Their scores mean nothing, but they show how long
    # a group can be: a few long ones may all have fallen on that side.
    fitted: "Sample | None" = None
    copies: float = 1  # to forecast what so many times as many groups would give

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: NDArray[Any]) -> "Sample":
        score, answer, group, truth = self.score, self.answer, self.group, self.truth
        return Sample(score[rows], answer[rows], group[rows], truth[rows], self.fitted, self.copies)

    def where(self, wanted: Callable[["Sample"], Mask]) -> "Sample":
        """One sort of image, among the fitted ones too."""
        return replace(self[wanted(self)], fitted=self.fitted and self.fitted.where(wanted))

    def answered(self, classes: NDArray[Any]) -> "Sample":
        return self.where(lambda images: np.isin(images.answer, classes))

    def under_main_promise(self, promise: Promise) -> "Sample":
        return self.where(lambda images: promise.covers(images.answer))

    @property
    def wrong(self) -> Mask:
        return np.asarray(self.answer != self.truth)

    def read_by(self, clause: Promise | Escape) -> "Sample":
        """The images that have a say in its threshold."""
        read = clause.read(self.wrong) if isinstance(clause, Promise) else True
        return self[clause.concerns(self.truth) & read]

    def sizes(self, clause: Promise | Escape) -> NDArray[np.int64]:
        """Of the groups, in the images that have a say in its threshold."""
        return np.unique(self.read_by(clause).group, return_counts=True)[1]

    def claim(self, clause: Promise | Escape, risk: float) -> Claim:
        """What these images must show for it. Wrong answers count towards the longest group, since
        the next one of that length may be answered rightly."""
        parts = [self, self.fitted] if self.fitted else [self]
        groups = np.concatenate([part.group[clause.concerns(part.truth)] for part in parts])
        longest = int(np.unique(groups, return_counts=True)[1].max(initial=1))
        return Claim(clause.rate, risk, longest, clause.is_monotone, self.copies)

    def is_enough(self, clause: Promise | Escape, risk: float) -> bool:
        return self.claim(clause, risk).is_enough(self.sizes(clause))

    def counter(self) -> Callable[[Mask], NDArray[np.floating]]:
        """A function that counts the chosen images of each group."""
        own = np.unique(self.group, return_inverse=True)[1]
        return lambda chosen: np.bincount(own, chosen).astype(float)
