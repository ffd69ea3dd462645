"""The card: what the guard promises, and what a device needs to know."""

from collections.abc import Sequence

import numpy as np
import onnx

from demur.data.alike import are_grouped
from demur.engine.providers import short_name
from demur.errors import DemurError
from demur.format import fingerprints
from demur.format.card import (
    FORMAT,
    KINDS,
    Card,
    Precision,
    Provenance,
    RefitGain,
    SelfTestVector,
    offset_self_test,
)
from demur.limits import MAX_CARD_BYTES
from demur.promises.promise import Promise
from demur.promises.sample import Sample
from demur.promises.threshold import ALWAYS_REJECTED
from demur.self_test import synthetic_image
from demur.version import __version__
from demur_calibrate.activations.collection import Collection
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.detectors.examples import Fitted
from demur_calibrate.families.attacks.table import ATTACKS
from demur_calibrate.families.family import skipped_kinds
from demur_calibrate.families.plan import Wanted
from demur_calibrate.figures.scored import Scored
from demur_calibrate.folder.scores import Scores
from demur_calibrate.graph.queries import opset_of
from demur_calibrate.graph.running import Session
from demur_calibrate.stages.refitted_layer import lessons_note, refit_gain, tuning_gain
from demur_calibrate.stages.shipping_graph import Shipping

_SELF_TEST_CANDIDATES, _SELF_TEST_VECTORS = 24, 3
_FLAT_LEVELS = (0, 128, 255)  # black first, where no rounding can add a variance
# The score may move by this share of (the good scores' spread + its distance from the threshold),
# and the confidence by as much outright.
TOLERANCES = {"fp32": 0.02, "fp16": 0.08, "int8": 0.2, "int8-tensorrt": 0.2}


def make_card(
    shipping: Shipping,
    detector: str,
    fitted: Fitted,
    collection: Collection,
    scores: Scores,
    wanted: Wanted,
    notes: Sequence[str],
    made_from: Provenance,
    promise: Promise,
) -> tuple[Card, Scored]:
    """The card under this promise, and the held-out images, each with the threshold that judges
    it. Raises `RefusedError` where they cannot support the promise."""
    classifier, graph = shipping.network.classifier, shipping.network.graph
    images = collection.images
    judged, promised = scores.under(promise, tuple(classifier.classes))
    self_test = _self_test(collection.harvest, fitted.model, scores.sample, graph.precision)
    if shipping.tuning:
        gain: RefitGain | None = tuning_gain(collection, shipping.tuning.own_answers)
        lessons = lessons_note(collection, "the fine-tuned network")
    else:
        gain = refit_gain(collection, fitted.opinion if fitted.would_answer else None)
        has_refit = shipping.refit or fitted.opinion
        lessons = lessons_note(collection, "the refitted last layer" if has_refit else None)
    card = Card(
        format=FORMAT,
        demur_version=__version__,
        classes=tuple(classifier.classes),
        class_aliases=classifier.aliases,
        preparation=classifier.preparation,
        input="uint8",
        tensor=classifier.tensor,
        one_at_a_time=graph.one_at_a_time,
        opset=opset_of(graph.model),
        precision=graph.precision,
        detector=detector,
        kinds=KINDS,
        provider=short_name(collection.harvest.provider),
        notes=(*notes, *lessons),
        self_test=offset_self_test(self_test, (), promised["class_offsets"]),
        dead_level=_dead_level(collection.harvest, fitted.model),
        fingerprints=fingerprints.pack(images.fingerprints),
        made_from=made_from,
        view=graph.view,
        refit="answer" if shipping.refit else "confidence" if fitted.opinion else None,
        refit_gain=gain,
        finetuned=bool(shipping.tuning),
        grouped=are_grouped(images.groups[collection.split.labelled]),
        skipped=skipped_kinds(wanted.families, ATTACKS),
        **promised,
    )
    if len(card.to_json().encode()) > MAX_CARD_BYTES:
        raise DemurError("The class names make the card too large. Give shorter --classes.")
    return card, judged


def _dead_level(harvest: Harvest, detector: onnx.ModelProto) -> int | None:
    """The level of a flat frame that the detector takes for dead, if it takes any."""
    shape = harvest.images.preparation.shape
    frames = np.stack([np.full(shape, level, np.uint8) for level in _FLAT_LEVELS])
    is_dead = Session(detector)(harvest.run(frames))["score"] >= ALWAYS_REJECTED / 2
    return _FLAT_LEVELS[is_dead.argmax()] if is_dead.any() else None


def _self_test(
    harvest: Harvest, detector: onnx.ModelProto, sample: Sample, precision: Precision
) -> tuple[SelfTestVector, ...]:
    """Three vectors: the lowest, median and highest score among the synthetic images whose class
    is clearest. A tie may fall either way, and unlike scores show up a stale answer."""
    seeds, preparation = range(_SELF_TEST_CANDIDATES), harvest.images.preparation
    features = harvest.run(np.stack([synthetic_image(seed, preparation) for seed in seeds]))
    logits, verdicts = features["logits"], Session(detector, batch=8)(features)
    scores, share = verdicts["score"], TOLERANCES[precision]
    finite = np.flatnonzero(np.isfinite(scores))
    if len(finite) < _SELF_TEST_VECTORS:
        raise DemurError(
            "The classifier overflows on plain blocks of colour, so no self-test can be made. "
            "Check --mean and --std, or use --precision fp32."
        )
    live = finite[scores[finite] < ALWAYS_REJECTED / 2]  # a dead frame's score shows nothing
    if len(live) >= _SELF_TEST_VECTORS:
        finite = live
    good_scores = sample.score[~sample.wrong]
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
