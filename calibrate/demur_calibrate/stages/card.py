"""The card: what the guard promises, and what a device needs to know."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from demur.engine.providers import short_name
from demur.errors import DemurError
from demur.format import fingerprints
from demur.format.card import FORMAT, KINDS, Card, Precision, SelfTestVector, offset_self_test
from demur.format.synthetic import synthetic_image
from demur.images.preparing import Preparation
from demur.limits import MAX_CARD_BYTES
from demur.promises.threshold import ALWAYS_REJECTED, Sample
from demur.version import __version__
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.graph.queries import opset_of
from demur_calibrate.graph.running import Session

_SELF_TEST_CANDIDATES, _SELF_TEST_VECTORS = 24, 3
# The score may move by this share of (the good scores' spread + its distance from the threshold),
# and the confidence by as much outright.
TOLERANCES = {"fp32": 0.02, "fp16": 0.08, "int8": 0.2, "int8-tensorrt": 0.2}


def write_card(
    classifier: Classifier,
    shipped: Lowered,
    detector: str,
    provider: str,
    self_test: tuple[SelfTestVector, ...],
    fields: Mapping[str, Any],
    seen: Iterable[bytes],
    notes: Sequence[str],
) -> Card:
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
        detector=detector,
        kinds=KINDS,
        provider=short_name(provider),
        notes=tuple(notes),
        self_test=offset_self_test(self_test, (), fields["class_offsets"]),
        fingerprints=fingerprints.pack(seen),
        view=shipped.view,
        **fields,
    )
    if len(card.to_json().encode()) > MAX_CARD_BYTES:
        raise DemurError("The class names make the card too large. Give shorter --classes.")
    return card


def self_test_vectors(
    harvest: Harvest,
    detector: onnx.ModelProto,
    preparation: Preparation,
    sample: Sample,
    precision: Precision,
) -> tuple[SelfTestVector, ...]:
    """From the synthetic images with seeds 0, 1, ...: those whose class is clear, since a tie may
    fall either way, and of these the ones that differ most, so that a stale answer shows."""
    seeds = range(_SELF_TEST_CANDIDATES)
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
