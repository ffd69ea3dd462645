"""The detector, fitted on the fit part."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from demur.errors import DemurError
from demur.promises.promise import DEFAULT_RATE, Promise
from demur_calibrate.activations.collection import Collection
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.detectors.dead_frames import DeadFrameRule
from demur_calibrate.detectors.density import points_a_class
from demur_calibrate.detectors.examples import Examples, Fitted, Training
from demur_calibrate.families.family import Family
from demur_calibrate.figures.outcomes import (
    CHANGED,
    CLEAN,
    GOOD,
    NOISY,
)
from demur_calibrate.progress import progress_bar
from demur_calibrate.stages.fit_examples import fit_examples
from demur_calibrate.stages.request import DetectorChoice
from demur_calibrate.stages.shipping_graph import Shipping
from demur_calibrate.tensor_names import FRAME, PENULTIMATE


def fit_detector(
    choice: DetectorChoice,
    shipping: Shipping,
    collection: Collection,
    references: Catalogue | None,
    dead_frames_under: Promise | None,
    seed: int,
    progress: bool,
) -> Fitted:
    """`dead_frames_under` is the promise whose rate limits the rule for dead frames; None turns
    that rule off."""
    graph = shipping.network.graph
    examples = fit_examples(collection, choice.keeps_degraded, shipping.as_if_unseen)
    if (examples.outcome == GOOD).sum() < 10:
        raise DemurError("The fit part has under 10 correctly classified images. Give more images.")
    points, notes = None, list[str]()
    if references:
        points, notes = _reference_examples(collection, references, graph.widths, seed)
    training = Training(
        examples,
        graph.widths,
        tap_widths=list(graph.taps.values()),
        reference=points,
        bandwidth=choice.bandwidth,
        seed=seed,
        attempted=frozenset(f.member for f in collection.families) - {CLEAN, NOISY, CHANGED},
        answer_is_learnt=bool(shipping.refit or shipping.tuning),
        dead_rule=_dead_rule(examples, dead_frames_under) if dead_frames_under else None,
    )
    with progress_bar("Fitting", 1, progress) as bar:
        fitted = choice.detector.fit(training)
        bar.update()
    if choice.detector.needs_dropout and not graph.own_dropout:
        notes.append(
            "The network has no dropout, so masks of rate 0.5 are on its penultimate layer."
        )
    return replace(fitted, notes=notes + fitted.notes)


def _dead_rule(examples: Examples, promise: Promise) -> DeadFrameRule:
    as_given = (examples.outcome == GOOD) & (examples.member == CLEAN)
    rate = DEFAULT_RATE if promise.reads_mistakes else promise.rate
    return DeadFrameRule.sparing(examples.features[FRAME][as_given], rate)


def _reference_examples(
    collection: Collection, reference: Catalogue, widths: Mapping[str, int], seed: int
) -> tuple[Examples, list[str]]:
    """As many of each class as the density keeps, and none that is also among the user's images:
    one that found itself there would score too well."""
    given = set(collection.images.fingerprints)
    fresh = np.flatnonzero([value not in given for value in reference.fingerprints])
    if not len(fresh):
        raise DemurError("Every --reference image is also in DATA. Give the training images.")
    notes = []
    if repeated := len(reference.fingerprints) - len(fresh):
        notes.append(f"{repeated:,} reference images are also in the data, and were left out.")
    notes += reference.notes
    cap = points_a_class(widths["logits"], widths[PENULTIMATE])
    fresh = np.random.default_rng(seed).permutation(fresh[~reference.surplus[fresh]])
    labels = reference.labels[fresh]
    entries = np.concatenate([fresh[labels == label][:cap] for label in np.unique(labels)])
    recipe = b"".join(reference.fingerprints[entry] for entry in entries).hex()
    unused = np.zeros(len(entries), np.int64)  # reference images are in no part and no fold
    family = Family(
        "reference",
        CLEAN,
        CLEAN,
        unused,
        unused,
        lambda at: reference.pixels(entries[at]),
        recipe=recipe,
    )
    collection.harvest.gather("Reading the reference", [family])
    hidden = np.concatenate([f[PENULTIMATE] for _, f in collection.harvest.read(family)])
    kinds = np.full(len(entries), GOOD)
    examples = Examples(
        {PENULTIMATE: hidden},
        outcome=kinds,
        member=kinds,
        label=reference.labels[entries],
        group=reference.groups[entries],
        fold=unused,
    )
    return examples[np.isfinite(hidden).all(1)], notes
