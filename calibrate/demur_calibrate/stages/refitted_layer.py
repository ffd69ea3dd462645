"""Refit the last layer as the answer, and tell what the user's labels have taught."""

import numpy as np

from demur.format.card import RefitGain
from demur_calibrate.activations.collection import Collection
from demur_calibrate.arrays import Indices, joined
from demur_calibrate.classifier.refitted import Layer, taps_of
from demur_calibrate.data.split import FIT, HELD_OUT
from demur_calibrate.detectors.second_opinion import Opinion, fit_opinion
from demur_calibrate.figures.metrics import is_clear
from demur_calibrate.stages.fit_examples import fit_examples
from demur_calibrate.tensor_names import OWN_LOGITS

NOTHING_TO_GAIN = (
    "--refit found no last layer that is clearly right more often, so the answer is the "
    "classifier's own."
)


def better_answer(taught: Collection) -> Opinion | None:
    """The refitted layer, if cross-validation shows it clearly more accurate; else None."""
    opinion = fit_opinion(fit_examples(taught, keep_degraded=False, as_if_unseen=None))
    return opinion if opinion and opinion.answers_better else None


def refit_gain(collection: Collection, layer: Layer | None) -> RefitGain | None:
    """On the held-out part: of the refitted answer, or else of `layer` if it is clear."""
    data, images = collection.data, collection.images
    held_out = collection.in_part(data, HELD_OUT) & (images.labels[data.sources] >= 0)
    labels, groups = (values[data.sources[held_out]] for values in (images.labels, images.groups))
    found, is_refitted = [], False
    for _, features in collection.harvest.read(data, held_out):
        own = refitted = features["logits"]
        is_refitted = OWN_LOGITS in features
        if is_refitted:
            own = features[OWN_LOGITS]
        elif layer:
            refitted = layer(taps_of(features), own)
        found.append({"own": own.argmax(1), "refitted": refitted.argmax(1)})
    before, after = (values == labels for values in joined(found).values())
    if not (is_refitted or is_clear(1.0 * after - before, groups)):
        return None
    return RefitGain(float(before.mean()), float(after.mean()))


def tuning_gain(collection: Collection, own_answers: Indices) -> RefitGain:
    """The held-out accuracy of the classifier's own answers, and of the graph that ships."""
    entries = collection.data.sources[collection.in_part(collection.data, HELD_OUT)]
    entries = entries[collection.images.labels[entries] >= 0]
    before, after = (
        float(np.mean(answers[entries] == collection.images.labels[entries]))
        for answers in (own_answers, collection.harvest.answers)
    )
    return RefitGain(before, after)


def lessons_note(collection: Collection, taught: str | None) -> list[str]:
    """What became of kept frames, and of other images that were given as mistakes. `taught`
    names what learnt from their labels, if anything did."""
    images, seen = collection.images, dict[bytes, str]()
    for index, (kind, _) in enumerate(images.sets):
        if kind == "misclassified" or images.is_only_fitted(index):
            family = collection.families[index]
            for entry, fitted in zip(family.sources, collection.in_part(family, FIT), strict=True):
                use = "ood" if images.labels[entry] < 0 else kind
                seen[images.fingerprints[entry]] = use if fitted else "held out"
    if not seen:
        return []
    uses, counts = np.unique(list(seen.values()), return_counts=True)
    labelled = f"taught {taught}" if taught else "gave no clearly better last layer"
    words = {"misclassified": f"with a class {labelled}", "held out": "were held out"}
    parts = [
        f"{count:,} {words.get(use, f'were learnt as {use}')}"
        for use, count in sorted(zip(uses, counts, strict=True), key=lambda pair: -pair[1])
    ]
    return [
        f"Of {len(seen):,} kept frames and given mistakes, {', and '.join(parts)}. "
        "None has a say in the promise."
    ]
