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
_NEAREST = 0.1  # of the rate. No number of images tells a share from a rate that it equals


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    # With too few: how many images in all would tell, if the share is as measured. None where these
    # hold none of the images that it is a share of.
    images_needed: int | None = None


def check(
    sample: Sample, clause: Promise | Escape, trials: Mask, failures: Mask, images: int, among: int
) -> Finding:
    """Kept if the promise's own test passes, and broken if the whole interval lies above the rate.

    `sample` is a part of so many `images`, and this is one `among` so many shares of one promise,
    which together must not raise more false alarms than one does.
    """
    if not trials.any():
        return Finding("too_few")
    claim, count, rate = sample.claim(clause, _RISK), sample.counter(), clause.rate
    tried, failed, share = count(trials), count(failures), float(failures[trials].mean())
    confidence = 1 - (1 - CONFIDENCE) / among

    def is_broken(total: int) -> bool:
        hits, groups = failures[trials], sample.group[trials]
        return grouped_interval(hits, groups, confidence, total / images)[0] > rate

    if is_broken(images):
        return Finding("broken")
    if claim.p_value(tried, failed) <= _RISK:
        return Finding("kept")
    assumed = failed * min(1, (1 - _NEAREST) * rate / share) if share else failed

    def is_kept(total: int) -> bool:
        return replace(claim, copies=total / images).p_value(tried, assumed) <= _RISK

    tells = is_broken if share > (1 + _NEAREST) * rate else is_kept
    return Finding("too_few", rounded_up(images + fewest(lambda more: tells(images + more))))


def together(findings: Sequence[Finding]) -> Finding:
    """A promise is kept only if every part of it is."""
    if any(one.outcome == "broken" for one in findings):
        return Finding("broken")
    needed = [one.images_needed for one in findings if one.outcome == "too_few"]
    if not needed:
        return Finding("kept")
    return Finding("too_few", None if None in needed else int(np.max(np.array(needed))))
