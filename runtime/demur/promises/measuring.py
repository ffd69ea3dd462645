"""What a guard does with clean, labelled images, and so whether it keeps its promises."""

from dataclasses import replace

import numpy as np

from demur.promises.figures import EscapeFigures, Figures, Interval
from demur.promises.intervals import share, with_interval
from demur.promises.promise import ON_AVERAGE, Mask, Promise
from demur.promises.sample import Sample
from demur.promises.setting import Setting, setting_or_none

_MORE_GROUPS = 4  # times as many, in the forecast of `unused_rate`


def clean_figures(sample: Sample, rejected: Mask, promise: Promise) -> Figures:
    """The guard's false rejects, coverage, errors and escapes, given which images it `rejected`."""
    wrong = sample.wrong
    has_class = sample.truth >= 0

    def share_of(hits: Mask, among: Mask) -> Interval | None:
        return share(hits[among], sample.group[among])

    trials, failures = promise.counted(wrong, rejected)
    escapes: list[EscapeFigures] = []
    for escape in promise.escapes:
        passed = ~rejected & (sample.answer == escape.index)
        escapes.append(
            {
                "class": escape.name,
                "promised": escape.rate,
                "escaped": share_of(passed, escape.concerns(sample.truth)),
                "accepted": share_of(passed, sample.truth == escape.index),
                "ood": share_of(passed, ~has_class),
            }
        )
    accuracy = share_of(~wrong, has_class)
    assert accuracy, "some images have a class"
    return {
        "false_reject": share_of(rejected, ~wrong),
        "accuracy": accuracy,
        "with_class": float(has_class.mean()),
        "coverage": float((~rejected).mean()),
        "accepted_accuracy": share_of(~wrong, ~rejected),
        "error": share_of(wrong, ~rejected),
        "promised_share": share_of(failures, trials & promise.covers(sample.answer)),
        "escapes": escapes,
    }


def unused_rate(
    sample: Sample, setting: Setting, rejected: Mask
) -> dict[str, dict[str, float]] | None:
    """What a less cautious threshold would do, if the guard uses under half of its promised rate.

    It gives the shares of right answers "rejected" and of mistakes "caught", cross-fitted: now,
    with more data, and at the lowest confidence. It is None if half of the rate is used, or if
    there is nothing to compare.
    """
    promise = setting.promise
    wrong = sample.wrong
    covered = promise.covers(sample.answer)
    trials, failures = promise.counted(wrong, rejected)
    if (failures & covered).sum() >= promise.rate * (trials & covered).sum() / 2:
        return None
    if not wrong.any() or wrong.all():
        return None
    if promise.reads_mistakes and not rejected.any():
        return None  # there is no more to accept

    unit = "groups" if len(np.unique(sample.group)) < len(wrong) else "images"
    with_more = setting.rejects(replace(sample, copies=_MORE_GROUPS))
    ways = {"now": rejected, f"with {_MORE_GROUPS} times as many {unit}": with_more}
    bolder = replace(promise, confidence=ON_AVERAGE)
    if bolder != promise and (other := setting_or_none(sample, bolder, len(setting.pools))):
        ways[f"with --confidence {ON_AVERAGE}"] = other.rejects(sample)
    return {
        name: {"rejected": float(rows[~wrong].mean()), "caught": float(rows[wrong].mean())}
        for name, rows in ways.items()
    }


def promise_lines(figures: Figures, promise: Promise) -> list[str]:
    """Lines of text on the escape rates and the unused rate, to follow the main figure."""
    lines = []
    for one in figures["escapes"]:
        name = f'"{one["class"]}"'
        lines.append(
            f"Images that are not {name} but accepted as it: {with_interval(one['escaped'])}"
        )
        lines.append(f"Images of {name} accepted as it: {with_interval(one['accepted'])}")
        if one.get("ood"):
            lines.append(
                f"OOD images accepted as {name} (not promised): {with_interval(one['ood'])}"
            )
    if figures["escapes"]:
        lines.append(
            f"The other answers' promised share: {with_interval(figures['promised_share'])}"
        )
    if ways := figures.get("unused_rate"):
        caution = (
            "rejects more than the rate needs"
            if promise.reads_mistakes
            else "rejects under half of the right answers that it may"
        )
        lines.append(f"To be sure of its promise from this many images, the guard {caution}:")
        lines += [
            f"  {one['rejected']:.1%} of right answers rejected and {one['caught']:.0%} of "
            f"mistakes caught {name}"
            for name, one in ways.items()
        ]
    return lines
