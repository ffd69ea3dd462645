"""Clean, labelled images with their scores: the evidence for a promise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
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
    longest_object: int = 1  # in the images that these were chosen from

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, rows: NDArray[Any]) -> "Sample":
        return replace(
            self,
            score=self.score[rows],
            answer=self.answer[rows],
            group=self.group[rows],
            truth=self.truth[rows],
        )

    def where(self, wanted: Callable[["Sample"], Mask]) -> "Sample":
        """One sort of image, among the fitted ones too."""
        fitted = self.fitted and self.fitted[wanted(self.fitted)]
        return replace(self[wanted(self)], fitted=fitted, longest_object=self._longest_object)

    @property
    def _parts(self) -> list["Sample"]:
        return [self, self.fitted] if self.fitted else [self]

    @cached_property
    def _longest_object(self) -> int:
        """The most images of one class in one group. An object of any class could linger as long,
        though DATA may show it for only one."""
        groups = np.concatenate([part.group for part in self._parts])
        truths = np.concatenate([part.truth for part in self._parts])
        cells = (groups * (truths.max(initial=0) + 1) + truths)[truths >= 0]
        return _commonest(cells, self.longest_object)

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
        groups = np.concatenate([part.group[clause.concerns(part.truth)] for part in self._parts])
        longest = _commonest(groups, self._longest_object)
        return Claim(clause.rate, risk, longest, clause.is_monotone, self.copies)

    def is_enough(self, clause: Promise | Escape, risk: float) -> bool:
        return self.claim(clause, risk).is_enough(self.sizes(clause))

    def counter(self) -> Callable[[Mask], NDArray[np.floating]]:
        """A function that counts the chosen images of each group."""
        own = np.unique(self.group, return_inverse=True)[1]
        return lambda chosen: np.bincount(own, chosen).astype(float)


def _commonest(values: NDArray[np.int64], at_least: int) -> int:
    """How often the commonest value occurs."""
    return int(np.unique(values, return_counts=True)[1].max(initial=at_least))
