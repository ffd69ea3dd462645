"""What new images say of a promise: that it is kept, that it is broken, or not enough."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from demur.promises.binomial import CONFIDENCE
from demur.promises.claim import fewest, rounded_up
from demur.promises.intervals import grouped_interval
from demur.promises.promise import Escape, Mask, Promise
from demur.promises.sample import Sample

Outcome = Literal["kept", "broken", "too_few"]
_RISK = (1 - CONFIDENCE) / 2  # of each wrong outcome, as at each end of the interval
# No number of images tells a share from a rate that it equals. So a forecast takes the share to
# differ from the rate by at least this part of the rate.
_LEAST_GAP = 0.1


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    # With "too_few": how many images in all would decide, if the share is as measured. None where
    # there are no trials to forecast from.
    images_needed: int | None = None


def check(
    sample: Sample, clause: Promise | Escape, trials: Mask, failures: Mask, images: int, among: int
) -> Finding:
    """Whether the share of `failures` among `trials` is within the clause's rate.

    It is broken if its whole confidence interval lies above the rate, and kept if the promise's
    own test passes. Otherwise the images are too few. Both masks have shape (len(sample),).

    `images` is the size of the data set that `sample` is a part of. `among` is how many shares the
    promise has: the interval has a Bonferroni correction for them.
    """
    if not trials.any():
        return Finding("too_few")
    rate = clause.rate
    claim = sample.claim(clause, _RISK)
    count = sample.counter()
    tried, failed = count(trials), count(failures)
    share = float(failures[trials].mean())
    confidence = 1 - (1 - CONFIDENCE) / among

    def is_broken(total: int) -> bool:
        low, _ = grouped_interval(
            failures[trials], sample.group[trials], confidence, copies=total / images
        )
        return low > rate

    if is_broken(images):
        return Finding("broken")
    if claim.p_value(tried, failed) <= _RISK:
        return Finding("kept")

    assumed_failed = failed * min(1, (1 - _LEAST_GAP) * rate / share) if share else failed

    def is_kept(total: int) -> bool:
        return replace(claim, copies=total / images).p_value(tried, assumed_failed) <= _RISK

    is_decided = is_broken if share > (1 + _LEAST_GAP) * rate else is_kept
    more_images = fewest(lambda more: is_decided(images + more))
    return Finding("too_few", rounded_up(images + more_images))


def together(findings: Sequence[Finding]) -> Finding:
    """The finding for a whole promise: broken if any part is, and kept only if every part is."""
    if any(one.outcome == "broken" for one in findings):
        return Finding("broken")
    needed = [one.images_needed for one in findings if one.outcome == "too_few"]
    if not needed:
        return Finding("kept")
    if None in needed:
        return Finding("too_few")
    return Finding("too_few", int(np.max(np.array(needed))))
