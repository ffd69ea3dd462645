"""The held-out part's scores, from the frozen detector."""

import numpy as np
import onnx
from numpy.typing import NDArray

from demur.errors import DemurError
from demur_calibrate.activations.collection import Collection, scored_rows
from demur_calibrate.arrays import Features, joined
from demur_calibrate.data.split import FIT, HELD_OUT
from demur_calibrate.figures.outcomes import DATA, GOOD, IGNORED, NOISY
from demur_calibrate.figures.scored import Scored
from demur_calibrate.folder.scores import Scores
from demur_calibrate.graph.running import Session
from demur_calibrate.progress import progress_bar

_CHECK_ROWS = 64


def score_held_out(
    collection: Collection, detector: onnx.ModelProto, progress: bool
) -> tuple[Scores, Features]:
    """The scores, and a few rows of activations with their verdicts, for export to repeat."""
    run_detector, images = Session(detector, batch=32), collection.images
    families, checks = collection.families, []

    def score(index: int, wanted: NDArray[np.bool_]) -> list[Scored]:
        parts = []
        for positions, features in collection.harvest.read(families[index], wanted):
            verdicts = run_detector(features) | {"logits": features["logits"]}
            parts.append(scored_rows(images, families, index, positions, verdicts))
            if len(parts) == 1:
                rows = slice(_CHECK_ROWS // 2 if index == DATA else 2)
                checks.append(
                    {name: values[rows] for name, values in (features | verdicts).items()}
                )
        return parts

    parts = []
    with progress_bar("Scoring", len(families), progress) as bar:
        for index, family in enumerate(families):
            parts += score(index, collection.in_part(family, HELD_OUT))
            bar.update()
    test = Scored.joined(parts)
    if GOOD not in test.outcome:
        raise DemurError("The held-out part has no correctly classified image. Give more images.")
    test = test[~np.isin(test.outcome, (IGNORED, NOISY))]
    entries = collection.data.sources[collection.in_part(collection.data, FIT)]
    answers = collection.harvest.answers
    columns = {"answer": answers, "group": images.groups, "truth": images.labels}
    scores = Scores.of(test, {name: column[entries] for name, column in columns.items()})
    return scores, joined(checks)


def own_answers(given: Collection) -> Scored:
    """The classifier's own answers to the held-out images and strangers that the user gave."""
    families = {
        index: family
        for index, family in enumerate(given.families)
        if index == DATA or (given.images.labels[family.sources] < 0).any()
    }
    given.harvest.gather("Classifying", [*families.values()])
    parts = []
    for index, family in families.items():
        for positions, features in given.harvest.read(family, given.in_part(family, HELD_OUT)):
            logits, count = features["logits"], len(positions)
            unguarded = {"score": np.zeros(count), "reason": np.full(count, -1)}
            verdicts = {"logits": logits, "label": logits.argmax(1), **unguarded}
            parts.append(scored_rows(given.images, given.families, index, positions, verdicts))
    return Scored.joined(parts)
