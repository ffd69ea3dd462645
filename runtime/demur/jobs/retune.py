"""Set a guard's threshold again, from labelled images, where it runs."""

import math
import os
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from demur.arguments import coerce_arguments
from demur.cataloguing import Entries
from demur.data.alike import are_grouped
from demur.data.kept import like_the_stream
from demur.data.opening import open_images
from demur.engine.settings import SessionSettings
from demur.errors import DemurError
from demur.field.baseline import baseline_of, is_of_video
from demur.files import write_atomically
from demur.format import fingerprints
from demur.format.card import FORMAT, Card, OperatingPoint, Origin, SelfTestVector, offset_self_test
from demur.format.guard_file import read_guard
from demur.format.rewriting import check_target, under_card
from demur.guard import Guard
from demur.jobs.labelled import Judged, judge_labelled, was_grouped
from demur.loading import start_guard
from demur.promises.figures import Interval
from demur.promises.intervals import share
from demur.promises.measuring import clean_figures, unused_rate
from demur.promises.promise import EscapeRates, Mask
from demur.promises.refusal import setting_for
from demur.promises.sample import Sample
from demur.promises.setting import Setting, listed_settings
from demur.self_test import synthetic_image

_RETUNED = "The threshold was set again"


@coerce_arguments
def retune(
    guard: str | os.PathLike[str],
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    false_reject: float | None = None,
    max_error: float | None = None,
    per_class: bool | None = None,
    confidence: float | None = None,
    max_escape: EscapeRates = None,
    group: str | None = None,
    provider: str = "auto",
    allow_looser: bool = False,
) -> Card:
    """Write a new guard to `output`, and give its card. What is not asked stays as it was."""
    source, target = Path(guard), Path(output)
    content, old = read_guard(source)
    if target.exists() and target.samefile(source):
        raise DemurError(f"{target} is the guard itself, which stays as it is. Change -o.")
    check_target(target)
    promise = old.promise.changed(false_reject, max_error, per_class, confidence)
    promise = promise.with_escapes(max_escape, old.classes)
    images = like_the_stream(open_images(data, labelled=True))
    target.parent.mkdir(parents=True, exist_ok=True)

    # Its numbers here are what is measured, so they need not be the calibration's.
    plain = replace(old, class_offsets=())
    loaded = _loaded(under_card(content, plain), plain, provider, self_test=False)
    judged = judge_labelled(loaded, images, group)
    entries = judged.entries
    for note in (*images.notes, *(f"Skipped {line}" for line in entries.unreadable)):
        warnings.warn(note, stacklevel=3)
    _refuse_seen(old, entries)
    if doubt := judged.doubt_about_groups(old):
        raise DemurError(doubt)
    for note in (*entries.notes, *entries.disputes):
        warnings.warn(note, stacklevel=3)
    setting = setting_for(judged.sample, promise, len(old.classes))
    if not (promise.reads_mistakes or allow_looser):
        _refuse_degraded(_origin(old), judged.sample, setting)

    card = _card(old, loaded, judged, setting)
    retuned = under_card(content, card)
    _loaded(retuned, card, loaded.provider, self_test=True)
    write_atomically(target, retuned)
    return card


def _loaded(content: bytes, card: Card, provider: str, self_test: bool) -> Guard:
    point, settings = card.operating_point(None), SessionSettings.for_guard(card, 1)
    return start_guard(content, card, point, settings, provider, self_test, lambda: content)


def _refuse_seen(old: Card, entries: Entries) -> None:
    known = fingerprints.unpack(old.fingerprints)
    pairs = zip(entries.rows, entries.fingerprints, strict=True)
    if seen := [entries.images.names[row] for row, value in pairs if value in known]:
        raise DemurError(
            f"The guard was calibrated on {len(seen):,} of these images, such as {seen[0]}, and "
            "its detector may have learnt them. Give only images that it never saw."
        )


def _origin(card: Card) -> Origin:
    """Compared with the latest retuning instead, a guard could be loosened step by step."""
    figures = card.figures
    accuracy = figures.get("calibration_accuracy", figures.get("accuracy"))
    own = card.threshold, card.class_offsets, card.operating_points
    return card.origin or Origin(*own, figures.get("false_reject"), accuracy)


def _refuse_degraded(origin: Origin, sample: Sample, setting: Setting) -> None:
    """Worse images raise a false-reject threshold, just when the guard is needed most."""
    sample, promise = sample[sample.truth >= 0], setting.promise
    offsets = np.array(origin.class_offsets)[sample.answer] if origin.class_offsets else 0
    rejected, good = sample.score - offsets > origin.threshold, ~sample.wrong
    keeping = {
        point.promise.rate: point.threshold
        for point in origin.operating_points
        if point.promise.kind == promise.kind and point.promise.rate <= promise.rate
    }
    before = keeping[max(keeping)] if keeping else origin.threshold
    if (sample.score <= setting.limits(sample.answer)).sum() <= (
        sample.score - offsets <= before
    ).sum():
        return
    alarms = share(rejected[good], sample.group[good]), origin.false_reject
    accuracies = share(good, sample.group), origin.accuracy
    for words, (now, then), worse in (
        ("right answers rejected", alarms, 1),
        ("accuracy", accuracies, -1),
    ):
        if now and then and _clearly_above(*(now, then)[::worse]):
            raise DemurError(
                f"These images look degraded ({words}: {now['value']:.1%}, against "
                f"{then['value']:.1%} at calibration), so {promise.as_option} "
                "would loosen the guard and let more mistakes pass. Mend the camera, or promise "
                "--max-error instead. If the images are sound, give --allow-looser."
            )


def _clearly_above(one: Interval, other: Interval) -> bool:
    """By Newcombe's interval of a difference, widened since two figures are tested."""
    margin = 1.3 * math.hypot(one["value"] - one["low"], other["high"] - other["value"])
    return bool(one["value"] - other["value"] > margin)


def _card(old: Card, loaded: Guard, judged: Judged, setting: Setting) -> Card:
    """Its figures are those of these images, each judged by a threshold that it had no say in."""
    sample, fields = judged.sample, setting.as_fields(old.classes)
    wrong, groups = sample.wrong, sample.group

    def point(one: Setting, rejected: Mask) -> OperatingPoint:
        sorts = {"good": ~wrong, "misclassified": wrong}
        shares = {name: float(rejected[rows].mean()) for name, rows in sorts.items() if rows.any()}
        return OperatingPoint.measured(one.promise, one.threshold, shares, wrong, ~rejected)

    rejected = setting.rejects(sample)
    points = [
        point(one, rejected if one is setting else one.rejects(sample))
        for one in listed_settings(sample, setting)
    ]
    figures = clean_figures(sample, rejected, setting.promise)
    figures["unused_rate"] = unused_rate(sample, setting, rejected)
    figures["calibration_accuracy"] = _origin(old).accuracy
    baseline = baseline_of(setting.offset(sample), float(rejected.mean()), len(old.classes))
    if old.baseline and is_of_video(old.baseline) and not is_of_video(baseline):
        # Single frames of a stream, as a keeper saves them, say nothing of how it moves.
        baseline = replace(baseline, steepness=old.baseline.steepness)
    note = (
        f"{_RETUNED} on {len(wrong):,} images in {len(np.unique(groups)):,} groups. The figures "
        "are theirs: `demur evaluate` measures the other kinds of error."
    )
    return replace(
        old,
        format=FORMAT,
        provider=loaded.provider,
        operating_points=tuple(points),
        figures=figures,
        notes=(*(kept for kept in old.notes if not kept.startswith(_RETUNED)), note),
        self_test=offset_self_test(_self_test_here(loaded), (), fields["class_offsets"]),
        baseline=baseline,
        origin=_origin(old),
        grouped=was_grouped(old) or are_grouped(groups),
        retuned_on=fingerprints.pack(judged.entries.fingerprints),
        **fields,
    )


def _self_test_here(guard: Guard) -> list[SelfTestVector]:
    """Its scores as this provider gives them. Another answer would mean a broken provider."""
    vectors = []
    for vector in guard.card.self_test:
        found = guard.predict(synthetic_image(vector.seed, guard.card.preparation))
        vectors.append(replace(vector, confidence=found.confidence, score=found.score))
        if found.index != vector.index or not math.isfinite(found.score):
            raise DemurError(
                f"The {guard.provider} provider gets the self-test's classes wrong, which no "
                "threshold can mend. Use another provider."
            )
    return vectors
