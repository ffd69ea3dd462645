"""Score the threshold and test parts with the frozen detector."""

import numpy as np
import onnx
from numpy.typing import NDArray

from demur.errors import DemurError
from demur_calibrate.activations.collection import Collection
from demur_calibrate.arrays import Features, joined
from demur_calibrate.data.split import TEST
from demur_calibrate.figures.outcomes import GOOD, IGNORED, NOISY
from demur_calibrate.figures.scored import Scored
from demur_calibrate.folder.scores import Scores
from demur_calibrate.graph.running import Session

_CHECK_ROWS = 64


def score_held_out(
    collection: Collection, detector: onnx.ModelProto, msp: onnx.ModelProto, seed: int
) -> tuple[Scores, Features]:
    """The scores, and a few rows of activations with their verdicts, for export to check."""
    run_detector, run_msp = Session(detector, batch=32), Session(msp)
    families, checks = collection.families, []

    def score(index: int, wanted: NDArray[np.bool_]) -> list[Scored]:
        parts = []
        for positions, features in collection.harvest.read(families[index], wanted):
            verdicts = run_detector(features) | {"msp": run_msp(features)["score"]}
            parts.append(Scored.of(collection.images, families, index, positions, verdicts))
            if len(parts) == 1:
                rows = slice(_CHECK_ROWS // 2 if index == 0 else 2)
                checks.append(
                    {name: values[rows] for name, values in (features | verdicts).items()}
                )
        return parts

    chosen = collection.split.threshold_entries(collection.correct, seed)
    promise = Scored.joined(score(0, np.isin(families[0].sources, chosen)))
    test = Scored.joined(
        [
            part
            for index, family in enumerate(families)
            for part in score(index, collection.in_part(family, TEST))
        ]
    )
    if GOOD not in test.outcome:
        raise DemurError("The test part has no correctly classified image. Give more images.")
    test = test[~np.isin(test.outcome, (IGNORED, NOISY))]
    return Scores(promise.score, promise.msp_score, test), joined(checks)
