"""Measure accuracy and the promised share where the guard really runs."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.arguments import coerce_arguments
from demur.data.kept import like_the_stream
from demur.data.opening import open_images
from demur.format.card import Card
from demur.format.fingerprints import overlap_warning
from demur.guard import Guard
from demur.jobs.labelled import judge_labelled
from demur.loading import load
from demur.promises.checking import Finding, Outcome, check, together
from demur.promises.figures import EscapeFigures, Interval
from demur.promises.intervals import share
from demur.promises.measuring import clean_figures
from demur.promises.promise import Mask
from demur.promises.sample import Sample
from demur.promises.threshold import ALWAYS_REJECTED

Span = tuple[float, float]  # a 95% interval


@dataclass(frozen=True)
class Verification:
    """The fields that `demur verify --json` prints."""

    outcome: Outcome
    images_needed: int | None  # in all, to tell; with "too_few", where it can be known
    provider: str
    images: int
    unreadable: list[str]
    accepted: float  # of all readable images, repeats too
    accepted_interval: Span
    accuracy: float  # on the images that have a class
    accuracy_interval: Span
    promise: str
    promised: float
    confidence: float
    escapes: list[EscapeFigures]
    false_reject: float
    false_reject_interval: Span
    error: float | None  # among accepted answers
    error_interval: Span
    promise_broken: bool
    broken_classes: list[str]
    undecided_classes: list[str]
    warnings: list[str]


@coerce_arguments
def verify(
    guard: Guard | str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    group: str | None = None,
) -> Verification:
    """Whether labelled images show the promise to be kept or broken here, or are too few to tell.

    For another provider or rate, pass the guard that `load` gives with it.
    """
    guard = guard if isinstance(guard, Guard) else load(guard, max_batch=1)
    images, promise = like_the_stream(open_images(data, labelled=True)), guard.promise
    judged = judge_labelled(guard, images, group)
    sample, rejected, entries = judged.sample, judged.rejected, judged.entries
    figures, findings = clean_figures(sample, rejected, promise), _findings(guard, sample, rejected)
    finding = together([one for _, one in findings])
    if (doubt := judged.doubt_about_groups(guard.card)) and finding.outcome != "broken":
        finding = Finding("too_few")  # they may be worth far fewer images than they are
    warnings = [
        doubt,
        *images.notes,
        *entries.notes,
        *entries.disputes,
        overlap_warning(guard.card.seen, entries.fingerprints),
        _accuracy_warning(guard, figures["accuracy"]),
    ]
    assert figures["false_reject"], "some answers are right"
    return Verification(
        outcome=finding.outcome,
        images_needed=finding.images_needed,
        provider=guard.provider,
        images=len(sample),
        unreadable=entries.unreadable,
        accepted=float(np.mean(~judged.rejections)),
        accepted_interval=_span(share(~judged.rejections, entries.groups)),
        accuracy=figures["accuracy"]["value"],
        accuracy_interval=_span(figures["accuracy"]),
        promise=promise.kind,
        promised=promise.rate,
        confidence=promise.confidence,
        escapes=figures["escapes"],
        false_reject=figures["false_reject"]["value"],
        false_reject_interval=_span(figures["false_reject"]),
        error=figures["error"]["value"] if figures["error"] else None,
        error_interval=_span(figures["error"]),
        promise_broken=finding.outcome == "broken",
        broken_classes=[name for name, one in findings if name and one.outcome == "broken"],
        undecided_classes=[name for name, one in findings if name and one.outcome == "too_few"],
        warnings=[warning for warning in dict.fromkeys(warnings) if warning],
    )


def _span(figure: Interval | None) -> Span:
    return (figure["low"], figure["high"]) if figure else (0.0, 1.0)


def _findings(guard: Guard, sample: Sample, rejected: Mask) -> list[tuple[str, Finding]]:
    """One for each share that is promised, with the name of its class if it has one."""
    promise, found = guard.promise, []
    trials, failures = promise.counted(sample.wrong, rejected)

    def of_answers(classes: NDArray[np.int64], among: int) -> Finding:
        rows = np.isin(sample.answer, classes)
        return check(
            sample.answered(classes), promise, trials[rows], failures[rows], len(sample), among
        )

    covered = np.flatnonzero(promise.covers(np.arange(len(guard.classes))))
    overall, pools = of_answers(covered, 1), _pools(guard.card, covered)
    if not promise.per_class or overall.outcome == "broken":  # if every class keeps it, all do
        found.append(("", overall))
    if promise.per_class:
        found += [(name, of_answers(classes, len(pools))) for name, classes in pools.items()]
    for escape in promise.escapes:
        others = escape.concerns(sample.truth)
        escaped = others & ~rejected & (sample.answer == escape.index)
        found.append((escape.name, check(sample, escape, others, escaped, len(sample), 1)))
    return found


def _pools(card: Card, classes: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
    """The classes that share each threshold, unless it accepts nothing."""
    if card.class_offsets:
        classes = classes[np.array(card.class_offsets)[classes] > -ALWAYS_REJECTED]
    names = np.array(card.classes)[classes]
    names = np.where(np.isin(names, card.pooled_classes), "the rare classes", names)
    return {str(name): classes[names == name] for name in np.unique(names)}


def _accuracy_warning(guard: Guard, accuracy: Interval) -> str | None:
    before = guard.card.figures.get("accuracy")
    if not before or accuracy["high"] >= before["low"]:
        return None
    return (
        f"Accuracy is below the calibration's {before['value']:.1%}. Check that these images are "
        f"like the calibration's{'' if guard.provider == 'cpu' else ', and try the cpu provider'}."
    )
