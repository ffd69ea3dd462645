"""The card: what the guard promises, and what a device needs to know."""

from dataclasses import dataclass

import numpy as np

from demur.data.alike import are_grouped
from demur.engine.providers import short_name
from demur.errors import DemurError
from demur.format import fingerprints
from demur.format.card import FORMAT, KINDS, Card, SelfTestVector, offset_self_test
from demur.format.synthetic import synthetic_image
from demur.limits import MAX_CARD_BYTES
from demur.promises.promise import Promise
from demur.promises.threshold import ALWAYS_REJECTED
from demur.version import __version__
from demur_calibrate.data.inputs import notes_without_paths
from demur_calibrate.families.attacks.table import ATTACKS
from demur_calibrate.families.family import skipped_kinds
from demur_calibrate.figures.scored import Scored
from demur_calibrate.graph.queries import opset_of
from demur_calibrate.graph.running import Session
from demur_calibrate.stages.refitted_layer import NOTHING_TO_GAIN, lessons_note, refit_gain
from demur_calibrate.stages.scores import Measured

_SELF_TEST_CANDIDATES, _SELF_TEST_VECTORS = 24, 3
# The score may move by this share of (the good scores' spread + its distance from the threshold),
# and the confidence by as much outright.
TOLERANCES = {"fp32": 0.02, "fp16": 0.08, "int8": 0.2, "int8-tensorrt": 0.2}


@dataclass(frozen=True)
class Promised(Measured):
    card: Card
    judged: Scored  # the held-out images, each with its threshold


def make_promise(job: Measured, promise: Promise) -> Promised:
    classifier, shipped, fitted = job.classifier, job.shipped, job.fitted
    judged, promised = job.scores.under(promise, tuple(classifier.classes))
    hinted = fitted.opinion if fitted.would_answer and not job.refit else None
    card = Card(
        format=FORMAT,
        demur_version=__version__,
        classes=tuple(classifier.classes),
        class_aliases=classifier.aliases,
        preparation=classifier.preparation,
        input="uint8",
        tensor=classifier.tensor,
        one_at_a_time=shipped.one_at_a_time,
        opset=opset_of(shipped.model),
        precision=shipped.precision,
        detector=job.detector_name,
        kinds=KINDS,
        provider=short_name(job.collection.harvest.provider),
        notes=tuple(_notes(job)),
        self_test=offset_self_test(_self_test(job), (), promised["class_offsets"]),
        fingerprints=fingerprints.pack(job.images.fingerprints),
        view=shipped.view,
        refit="answer" if job.refitted else "confidence" if fitted.opinion else None,
        refit_gain=refit_gain(job.collection, hinted),
        grouped=are_grouped(job.images.groups[job.split.labelled]),
        skipped=skipped_kinds(job.wanted.families, ATTACKS),
        **promised,
    )
    if len(card.to_json().encode()) > MAX_CARD_BYTES:
        raise DemurError("The class names make the card too large. Give shorter --classes.")
    return Promised(**vars(job), card=card, judged=judged)


def _notes(job: Measured) -> list[str]:
    return [
        *notes_without_paths(job.sets + job.reference_sets),
        *job.input_notes,
        *job.images.notes,
        *job.collection.harvest.notes,
        *job.graph_notes,
        *job.attack_notes,
        *job.detector_notes,
        *lessons_note(job.collection, bool(job.refitted or job.fitted.opinion)),
        *([NOTHING_TO_GAIN] if job.refit and not job.refitted else []),
    ]


def _self_test(job: Measured) -> tuple[SelfTestVector, ...]:
    """From the synthetic images with seeds 0, 1, ...: those whose class is clear, since a tie may
    fall either way, and of these the ones that differ most, so that a stale answer shows."""
    seeds, sample = range(_SELF_TEST_CANDIDATES), job.scores.sample
    harvest, preparation = job.collection.harvest, job.classifier.preparation
    features = harvest.run(np.stack([synthetic_image(seed, preparation) for seed in seeds]))
    logits, verdicts = features["logits"], Session(job.fitted.model, batch=8)(features)
    scores, share = verdicts["score"], TOLERANCES[job.shipped.precision]
    finite = np.flatnonzero(np.isfinite(scores))
    if len(finite) < _SELF_TEST_VECTORS:
        raise DemurError(
            "The classifier overflows on plain blocks of colour, so no self-test can be made. "
            "Check --mean and --std, or use --precision fp32."
        )
    live = finite[scores[finite] < ALWAYS_REJECTED / 2]  # a dead frame's score shows nothing
    finite, good_scores = (
        live if len(live) >= _SELF_TEST_VECTORS else finite,
        sample.score[~sample.wrong],
    )
    margins = np.diff(np.sort(logits[finite])[:, -2:])[:, 0]
    clear = finite[np.argsort(-margins, kind="stable")[: max(len(finite) // 3, _SELF_TEST_VECTORS)]]
    clear = clear[np.argsort(scores[clear], kind="stable")]
    low, near = np.percentile(good_scores[np.isfinite(good_scores)], [5, 95])
    return tuple(
        SelfTestVector(
            int(seed),
            int(verdicts["label"][seed]),
            float(verdicts["confidence"][seed]),
            float(scores[seed]),
            share * float((near - low) / 3 + abs(scores[seed] - near)) + 1e-6,
            share,
        )
        for seed in clear[[0, len(clear) // 2, -1]]
    )
