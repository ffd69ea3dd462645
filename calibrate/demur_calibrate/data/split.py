"""Deal whole groups into the fit, threshold and test parts, before any variant is made."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.promises.threshold import images_needed
from demur_calibrate.arrays import Indices

FIT, THRESHOLD, TEST = 0, 1, 2
MIN_GROUPS = 40
_OUTSIDE_FIT_SHARE = 0.65  # of groups with no labelled image, which set no threshold


@dataclass(frozen=True)
class Split:
    """DATA's groups stand in a shuffled row: fit, then threshold, then test.

    The row does not depend on the false-reject rate; a strict rate only widens its middle. So
    another rate reuses every harvested variant.
    """

    places: Indices  # of each entry's group in the row; -1 or past its end for outside groups
    labelled: NDArray[np.bool_]
    fit_end: int
    test_start: int
    length: int

    @property
    def parts(self) -> Indices:
        return (self.places >= self.fit_end).astype(np.int64) + (self.places >= self.test_start)

    def always_fitted(self) -> Indices:
        """DATA entries that stay in the fit part at any rate, in shuffled order."""
        entries = np.flatnonzero(self.labelled & (self.places < self.fit_end // 2))
        return entries[np.argsort(self.places[entries], kind="stable")]

    def widened(self, correct: NDArray[np.bool_], false_reject: float) -> "Split":
        """Take up to half of the fit part, then of the test part, to keep the promise."""
        good = np.zeros(self.length, bool)
        good[self.places[self.labelled & correct]] = True
        before = np.concatenate([[0], np.cumsum(good)])
        needed = images_needed(false_reject)
        start, stop = self.fit_end, self.test_start
        lowest, highest = self.fit_end // 2, (self.test_start + self.length) // 2
        while before[stop] - before[start] < needed and (start > lowest or stop < highest):
            start, stop = (start - 1, stop) if start > lowest else (start, stop + 1)
        if (found := before[stop] - before[start]) < needed:
            raise DemurError(
                f"A false-reject rate of {false_reject:g} needs {needed:,} correctly classified, "
                f"independent images to set the threshold, and these {self.length:,} leave "
                f"{found:,} for it. Give about {_total_needed(needed, float(good.mean())):,} "
                "images (groups, with --group), or raise --false-reject."
            )
        return Split(self.places, self.labelled, start, stop, self.length)

    def threshold_entries(self, correct: NDArray[np.bool_], seed: int) -> Indices:
        """One correctly classified image of each group, so that the scores are independent."""
        entries = np.flatnonzero(self.labelled & correct & (self.parts == THRESHOLD))
        shuffled = np.random.default_rng(seed).permutation(entries)
        return shuffled[np.unique(self.places[shuffled], return_index=True)[1]]


def _total_needed(needed: int, accuracy: float) -> int:
    widest_share = 5 / 8
    return max(MIN_GROUPS, 10 * math.ceil(1.05 * needed / widest_share / max(accuracy, 0.01) / 10))


def split_groups(
    groups: Indices, labelled: NDArray[np.bool_], most_fitted: int, false_reject: float, seed: int
) -> Split:
    """Half to fit, but at most `most_fitted` images; the rest evenly to threshold and test."""
    rng = np.random.default_rng(seed)
    row = rng.permutation(np.unique(groups[labelled]))
    needed = images_needed(false_reject)
    if len(row) < max(MIN_GROUPS, needed):
        raise DemurError(
            f"There are {len(row):,} independent labelled images, too few to promise a "
            f"false-reject rate of {false_reject:g}. Give at least {_total_needed(needed, 1):,} "
            "(groups, with --group; identical images count once), or raise --false-reject."
        )
    outside = rng.permutation(np.setdiff1d(groups, row))
    places = np.full(groups.max() + 1, len(row))
    places[row] = np.arange(len(row))
    places[outside[: min(round(_OUTSIDE_FIT_SHARE * len(outside)), most_fitted)]] = -1
    sizes = np.bincount(groups[labelled])[row]
    fitting = int(np.searchsorted(np.cumsum(sizes), most_fitted, "right"))
    fit_end = min(len(row) // 2, max(fitting, MIN_GROUPS // 2))
    return Split(places[groups], labelled, fit_end, (fit_end + len(row)) // 2, len(row))
