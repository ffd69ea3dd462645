"""Measure accuracy and the promised share where the guard really runs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.data.image_set import ImageSet
from demur.data.kept import like_the_stream
from demur.format.card import Card
from demur.format.fingerprints import overlap_warning
from demur.guard import Guard
from demur.jobs.labelled import judge_labelled
from demur.promises.binomial import CONFIDENCE
from demur.promises.figures import EscapeFigures
from demur.promises.intervals import grouped_interval
from demur.promises.measuring import clean_figures
from demur.promises.promise import Mask

Interval = tuple[float, float]


@dataclass(frozen=True)
class Verification:
    provider: str
    images: int
    unreadable: list[str]
    accuracy: float
    accuracy_interval: Interval
    promise: str
    promised: float
    confidence: float
    escapes: list[EscapeFigures]
    false_reject: float
    false_reject_interval: Interval
    error: float | None  # among accepted answers
    error_interval: Interval
    promise_broken: bool
    broken_classes: list[str]
    warnings: list[str]


def verify(guard: Guard, data: ImageSet, group: str | None) -> Verification:
    """The promise counts as broken when the whole interval lies above it."""
    card, promise = guard.card, guard.promise
    data = like_the_stream(data)
    judged = judge_labelled(guard, data, group)
    sample, rejected = judged.sample, judged.rejected
    wrong, answers, groups = sample.wrong, sample.answer, sample.group

    def span(hits: Mask, among: Mask, confidence: float = CONFIDENCE) -> Interval:
        return grouped_interval(hits[among], groups[among], confidence)

    trials, failures = promise.counted(wrong, rejected)
    trials = trials & promise.covers(answers)
    low, high = span(failures, trials)
    pools = _pools(card, answers) if promise.per_class else {}
    shared = 1 - (1 - CONFIDENCE) / max(len(pools), 1)  # many classes must not raise a false alarm
    broken = [
        name
        for name, own in pools.items()
        if span(failures, trials & own, shared)[0] > promise.rate
    ]
    escapes = clean_figures(sample, rejected, promise)["escapes"] if promise.escapes else []
    broken += [
        one["class"]
        for one in escapes
        if one["escaped"] and one["escaped"]["low"] > one["promised"]
    ]
    accuracy_interval = span(~wrong, np.ones_like(wrong))
    warnings = [
        *data.notes,
        judged.alike and judged.alike.note,
        overlap_warning(card.seen, judged.fingerprints),
    ]
    spans = [(one["promised"], one["escaped"]["high"] if one["escaped"] else 1) for one in escapes]
    if (
        not broken
        and low <= promise.rate
        and any(top > 2 * rate for rate, top in [(promise.rate, high), *spans])
    ):
        warnings.append("The interval is wide: a broken promise could pass. Use more images.")
    if accuracy_interval[1] < card.figures.get("accuracy", {}).get("low", 0):
        warnings.append(
            f"Accuracy is below the calibration's {card.figures['accuracy']['value']:.1%}. "
            "Check that these images are like the calibration's, and try the cpu provider."
        )
    return Verification(
        provider=guard.provider,
        images=len(wrong),
        unreadable=judged.unreadable,
        accuracy=float((~wrong).mean()),
        accuracy_interval=accuracy_interval,
        promise=promise.kind,
        promised=promise.rate,
        confidence=promise.confidence,
        escapes=escapes,
        false_reject=float(rejected[~wrong].mean()),
        false_reject_interval=span(rejected, ~wrong),
        error=None if rejected.all() else float(wrong[~rejected].mean()),
        error_interval=span(wrong, ~rejected),
        promise_broken=low > promise.rate or bool(broken),
        broken_classes=broken,
        warnings=[warning for warning in warnings if warning],
    )


def _pools(card: Card, answers: NDArray[np.int64]) -> dict[str, Mask]:
    """The answers that share each threshold."""
    names = np.array(card.classes)[answers]
    names = np.where(np.isin(names, card.pooled_classes), "the rare classes", names)
    return {str(name): names == name for name in np.unique(names)}
