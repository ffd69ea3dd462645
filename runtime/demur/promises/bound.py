"""Test whether a share of images is above a rate, where only their groups are independent.

Single images get the exact binomial test. Groups get a bet on each (Waudby-Smith and Ramdas, 2024):
wealth is multiplied by 1 + stake * (rate * images - failures). If the true share is at or above the
rate, the mean of the final wealth is at most 1, so its inverse is a p-value. Every image counts
alike, so this is a share of images, in a stream with the same mix of group sizes.

The largest group limits the stake, since the wealth must stay positive. So a group counts for at
most `cap` images, and the images past that are taken to fail. Cap and stake follow from the sizes
alone, never from the scores.

At a confidence of one half, a bet would still leave much of the rate unused. There, the share must
be within the rate with one more group that fails whole, which keeps its mean over calibrations
within the rate (conformal risk control: Angelopoulos et al., 2024).
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.promises.binomial import CONFIDENCE, at_most
from demur.promises.promise import ON_AVERAGE, Mask

RISK = 1 - CONFIDENCE
# Where under this share of the rate may fail, the guard would reject almost nothing.
LEAST_USE = 0.2
_STAKES = np.geomspace(0.01, 0.95, 40)  # as shares of the largest one


@dataclass(frozen=True)
class Plan:
    tolerated: float  # the share that may fail, if groups fail whole
    cap: int
    stake: float | None  # None for the binomial test
    excess: float  # images past the cap
    on_average: bool = False


def plan(sizes: NDArray[np.int64], rate: float, risk: float = RISK, copies: float = 1) -> Plan:
    """The test that tolerates most, for `copies` times these groups."""
    distinct, counts = np.unique(sizes, return_counts=True)
    numbers, count = copies * counts, round(copies * len(sizes))
    plans = [Plan(0.0, 1, None, math.inf)]
    if not count:
        return plans[0]
    excess = float(numbers @ (distinct - 1))
    if (lower := rate - (1 - rate) * excess / count) > 0:
        allowed = (at_most(int(lower * count), count, lower) <= risk).sum()
        plans.append(Plan(allowed / (count + 1), 1, None, excess))
    if excess and risk >= ON_AVERAGE:
        largest = int(distinct[-1])
        tolerated = rate - (1 - rate) * largest / float(numbers @ distinct)
        plans.append(Plan(tolerated, largest, None, 0, on_average=True))
    caps = distinct if excess else distinct[:0]
    for cap in caps[:: -1 - len(caps) // 30]:
        counted = np.minimum(distinct, cap)
        excess = float(numbers @ (distinct - counted))
        toll = (1 - rate) * excess / count
        stakes = _STAKES[:, None] / ((1 - rate) * cap + toll)
        won, lost = (
            np.log1p(stakes * ((rate - failing) * counted - toll)) @ numbers for failing in (0, 1)
        )
        tolerated = (won + math.log(risk)) / (won - lost)
        plans.append(Plan(float(tolerated.max()), int(cap), stakes[tolerated.argmax(), 0], excess))
    return max(plans, key=lambda candidate: candidate.tolerated)


def is_enough(sizes: NDArray[np.int64], rate: float, risk: float = RISK, copies: float = 1) -> bool:
    return plan(sizes, rate, risk, copies).tolerated >= LEAST_USE * rate


def groups_needed(sizes: NDArray[np.int64], rate: float, risk: float = RISK) -> int:
    """How many groups of sizes like these would be enough."""
    sizes = sizes if len(sizes) else np.ones(1, np.int64)
    low, high = 0, 1
    while not is_enough(sizes, rate, risk, copies=high / len(sizes)):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        enough = is_enough(sizes, rate, risk, copies=middle / len(sizes))
        low, high = (low, middle) if enough else (middle, high)
    return high


class Bound:
    """The test, for images in these groups."""

    def __init__(self, groups: NDArray[np.int64], rate: float, risk: float) -> None:
        _, self._first, self._group, sizes = np.unique(
            groups, return_index=True, return_inverse=True, return_counts=True
        )
        self._rate, self._plan = rate, plan(sizes, rate, risk)
        self._weights = np.minimum(1, self._plan.cap / sizes)

    def p_value(self, trials: Mask, failures: Mask) -> float:
        """Of the hypothesis that the true share of failures among trials is above the rate."""
        rate, stake, toll = self._rate, self._plan.stake, (1 - self._rate) * self._plan.excess
        if self._plan.on_average:
            largest = self._plan.cap
            return ON_AVERAGE if failures.sum() + largest <= rate * (trials.sum() + largest) else 1
        if stake is None:
            count, failed = int(trials[self._first].sum()), int(failures[self._first].sum())
            lower = rate - toll / max(count, 1)
            return float(at_most(failed, count, lower)[-1]) if failed < lower * count else 1.0
        gains = self._weights * np.bincount(self._group, rate * trials - failures)
        return math.exp(-max(np.log1p(stake * (gains - toll / len(gains))).sum(), 0))
