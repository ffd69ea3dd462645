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
    """Held-out images: nothing was fitted on them. Each array has shape (images,)."""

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
        """The images that `wanted` marks, both among these and among the fitted ones."""
        fitted = self.fitted and self.fitted[wanted(self.fitted)]
        return replace(self[wanted(self)], fitted=fitted, longest_object=self._longest_object)

    @property
    def parts(self) -> list["Sample"]:
        """These images, and the fitted ones if there are any."""
        return [self, self.fitted] if self.fitted else [self]

    @cached_property
    def _longest_object(self) -> int:
        """The most images of one class in one group. An object of any class could linger as long,
        though DATA may show it for only one."""
        groups = np.concatenate([part.group for part in self.parts])
        truths = np.concatenate([part.truth for part in self.parts])
        group_and_class = groups * (truths.max(initial=0) + 1) + truths  # one number for each pair
        return _largest_count(group_and_class[truths >= 0], self.longest_object)

    def answered(self, classes: NDArray[Any]) -> "Sample":
        """The images that the classifier answered with one of these classes."""
        return self.where(lambda images: np.isin(images.answer, classes))

    def under_main_promise(self, promise: Promise) -> "Sample":
        """The images whose answer has no escape rate."""
        return self.where(lambda images: promise.covers(images.answer))

    @property
    def wrong(self) -> Mask:
        return np.asarray(self.answer != self.truth)

    def read_by(self, clause: Promise | Escape) -> "Sample":
        """The images that set the clause's threshold."""
        rows = clause.concerns(self.truth)
        if isinstance(clause, Promise):
            rows = rows & clause.read(self.wrong)
        return self[rows]

    def sizes(self, clause: Promise | Escape) -> NDArray[np.int64]:
        """The size of each group, counting only the images that set the clause's threshold."""
        return np.unique(self.read_by(clause).group, return_counts=True)[1]

    def claim(self, clause: Promise | Escape, risk: float) -> Claim:
        """The claim to test for this clause, with the longest group that the images show.

        Wrong answers count towards that length, since the next such group may be answered rightly.
        """
        groups = np.concatenate([part.group[clause.concerns(part.truth)] for part in self.parts])
        longest = _largest_count(groups, self._longest_object)
        return Claim(clause.rate, risk, longest, clause.is_monotone, self.copies)

    def is_enough(self, clause: Promise | Escape, risk: float) -> bool:
        """Whether there are enough groups to set a useful threshold, whatever their scores."""
        return self.claim(clause, risk).is_enough(self.sizes(clause))

    def counter(self) -> Callable[[Mask], NDArray[np.floating]]:
        """A function from a mask of shape (images,) to its count in each group, (groups,)."""
        group_of = np.unique(self.group, return_inverse=True)[1]
        return lambda chosen: np.bincount(group_of, chosen).astype(float)


def _largest_count(values: NDArray[np.int64], at_least: int) -> int:
    """How often the commonest value occurs, or `at_least` if that is more."""
    return int(np.unique(values, return_counts=True)[1].max(initial=at_least))
