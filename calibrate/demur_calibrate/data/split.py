"""Deal whole groups into the fit and the held-out part, and into folds for cross-validation.

The parts are dealt before any variant of an image is made.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from demur.errors import DemurError
from demur.promises.claim import Claim
from demur.promises.offers import lowest_rate
from demur.promises.promise import ON_AVERAGE, Escape, Promise
from demur.promises.sample import Sample
from demur_calibrate.arrays import Indices

FIT, HELD_OUT = 0, 1
MIN_GROUPS = 40
_OUTSIDE_FIT_SHARE = 0.65  # of groups with no labelled image, which set no threshold
_WIDEST_SHARE = 0.75
_AMPLE_USE = 0.4  # of the promised rate. Below it, more groups help the threshold more than the fit
FOLDS = 4


@dataclass(frozen=True)
class Split:
    """DATA's groups stand in a shuffled row: fit, then held out.

    The row does not depend on the promise; a strict one only holds out more of it. So another
    promise reuses every harvested variant.
    """

    places: Indices  # of each entry's group in the row; -1 or past its end for outside groups
    labelled: NDArray[np.bool_]
    fit_end: int
    length: int

    @property
    def parts(self) -> Indices:
        return (self.places >= self.fit_end).astype(np.int64)

    def always_fitted(self) -> Indices:
        """DATA entries that stay in the fit part at any rate, in shuffled order."""
        entries = np.flatnonzero(self.labelled & (self.places < self.fit_end // 2))
        return entries[np.argsort(self.places[entries], kind="stable")]

    def widened(self, answers: Indices, labels: Indices, promise: Promise) -> "Split":
        """Hold out up to half of the fit part too, if a promise needs it.

        A promise on errors always takes that half. Whether it is granted then turns on one and the
        same detector and scores, so a laxer rate or a lower confidence is never refused instead.
        """
        data = Sample(np.zeros(len(labels)), answers, self.places, labels)[self.labelled]
        starts = [self._start(data, escape, promise.risk) for escape in promise.escapes]
        starts.append(self._start(data.under_main_promise(promise), promise, promise.risk))
        return replace(self, fit_end=self.fit_end // 2 if promise.reads_mistakes else min(starts))

    def widened_for_tuning(self, answers: Indices, labels: Indices, promise: Promise) -> "Split":
        """The same, for a network whose answers will be replaced by better ones.

        Where too few of its own are right, the most is held out, and the new answers decide. It
        raises only if a network that is always right would need more images too.
        """
        try:
            return self.widened(answers, labels, promise)
        except DemurError:
            always_right = np.maximum(labels, 0)  # an image of no class is still answered wrongly
            self.widened(always_right, labels, promise)
            return replace(self, fit_end=self.fit_end // 2)

    def _start(self, data: Sample, clause: Promise | Escape, risk: float) -> int:
        claim = data.claim(clause, risk)
        for start in np.linspace(self.fit_end, self.fit_end // 2, 17, dtype=int):
            sizes = data[data.group >= start].sizes(clause)
            if claim.tolerated(sizes) >= _AMPLE_USE * clause.rate:
                break
        if claim.is_enough(sizes):
            return int(start)
        everywhere = data.sizes(clause)
        needed = claim.groups_needed(everywhere) * self.length / max(len(everywhere), 1)
        laxer = lowest_rate(clause.rate, lambda rate: replace(claim, rate=rate).is_enough(sizes))
        raise too_few(needed, np.bincount(self.places[self.labelled]), clause, risk, laxer)


def too_few(
    held_out: float, sizes: Indices, clause: Promise | Escape, risk: float, laxer: float | None
) -> DemurError:
    total = max(MIN_GROUPS, 10 * math.ceil(1.1 * max(held_out / _WIDEST_SHARE, len(sizes)) / 10))
    unit = "images" if sizes.max(initial=1) == 1 else "groups"
    promised = f"promise {clause.as_option} with {100 * (1 - risk):g}% confidence"
    # A promise on errors needs more again, by as much as the classifier errs.
    about = "about" if clause.is_monotone else "at least"
    more = f"Give {about} {total - len(sizes):,} more {unit} ({total:,} in all)"
    if laxer:
        more += f", or raise the rate to {laxer:g} or more"
        more += "" if clause.is_monotone else " to see what these images support"
        more += ", or lower --confidence" if risk < 1 - ON_AVERAGE else ""
    if unit == "images":
        return DemurError(f"{len(sizes):,} labelled images are too few to {promised}. {more}.")
    return DemurError(
        f"These {sizes.sum():,} images fall into {len(sizes):,} groups, of up to {sizes.max():,} "
        f"each: too few groups to {promised} and a guard of any use. {more}."
        + (" Groups of even size need fewer." if sizes.max() > 2 * np.median(sizes) else "")
    )


def split_groups(
    groups: Indices, labelled: NDArray[np.bool_], most_fitted: int, promise: Promise, seed: int
) -> Split:
    """Half to fit, but at most `most_fitted` images."""
    rng = np.random.default_rng(seed)
    row = rng.permutation(np.unique(groups[labelled]))
    sizes = np.bincount(groups[labelled])[row]
    if len(row) < MIN_GROUPS:
        claim = Claim(promise.rate, promise.risk, int(sizes.max(initial=1)), promise.is_monotone)
        raise too_few(claim.groups_needed(sizes), sizes, promise, promise.risk, None)
    outside = rng.permutation(np.setdiff1d(groups, row))
    places = np.full(groups.max() + 1, len(row))
    places[row] = np.arange(len(row))
    places[outside[: min(round(_OUTSIDE_FIT_SHARE * len(outside)), most_fitted)]] = -1
    fitting = int(np.searchsorted(np.cumsum(sizes), most_fitted, "right"))
    fit_end = min(len(row) // 2, max(fitting, MIN_GROUPS // 2))
    return Split(places[groups], labelled, fit_end, len(row))


def group_folds(labels: Indices, groups: Indices, seed: int = 0, count: int = FOLDS) -> Indices:
    """The fold of each row. A group stays whole, each fold gets its share of every class, and the
    order of the rows has no say."""
    distinct, folds = np.unique(groups, return_inverse=True)
    if len(distinct) <= count:
        return folds
    _, strata, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    # scikit-learn wants a row of each class for every fold, so rarer ones join the commonest.
    strata = np.where(sizes[strata] < count, sizes.argmax(), strata)
    dealer = StratifiedGroupKFold(count, shuffle=True, random_state=seed % 2**32)
    for fold, (_, rows) in enumerate(dealer.split(strata, strata, groups)):
        folds[rows] = fold
    return folds
