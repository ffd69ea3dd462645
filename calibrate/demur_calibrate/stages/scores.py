"""The held-out part's scores, from the frozen detector."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.promises.threshold import rankable
from demur_calibrate.arrays import Features, Indices, joined
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.split import FIT, HELD_OUT
from demur_calibrate.families.family import Family
from demur_calibrate.figures.metrics import softmax_doubt
from demur_calibrate.figures.outcomes import DATA, GOOD, IGNORED, NOISY, outcomes
from demur_calibrate.figures.scored import Scored
from demur_calibrate.folder.scores import Scores
from demur_calibrate.graph.running import Session
from demur_calibrate.progress import progress_bar
from demur_calibrate.stages.detector import Detected

_CHECK_ROWS = 64


@dataclass(frozen=True)
class Measured(Detected):
    scores: Scores
    checks: Features  # a few rows of activations with their verdicts, for export to repeat


def score_held_out(job: Detected) -> Measured:
    collection, run_detector = job.collection, Session(job.fitted.model, batch=32)
    families, checks = collection.families, []

    def score(index: int, wanted: NDArray[np.bool_]) -> list[Scored]:
        parts = []
        for positions, features in collection.harvest.read(families[index], wanted):
            verdicts = run_detector(features) | {"logits": features["logits"]}
            parts.append(scored_rows(collection.images, families, index, positions, verdicts))
            if len(parts) == 1:
                rows = slice(_CHECK_ROWS // 2 if index == DATA else 2)
                checks.append(
                    {name: values[rows] for name, values in (features | verdicts).items()}
                )
        return parts

    parts = []
    with progress_bar("Scoring", len(families), job.progress) as bar:
        for index, family in enumerate(families):
            parts += score(index, collection.in_part(family, HELD_OUT))
            bar.update()
    test = Scored.joined(parts)
    if GOOD not in test.outcome:
        raise DemurError("The held-out part has no correctly classified image. Give more images.")
    test = test[~np.isin(test.outcome, (IGNORED, NOISY))]
    entries = collection.data.sources[collection.in_part(collection.data, FIT)]
    columns = {"answer": job.answers, "group": job.images.groups, "truth": job.images.labels}
    scores = Scores.of(test, {name: column[entries] for name, column in columns.items()})
    return Measured(**vars(job), scores=scores, checks=joined(checks))


def scored_rows(
    images: Catalogue,
    families: Sequence[Family],
    family_index: int,
    positions: Indices,
    verdicts: Features,
) -> Scored:
    family = families[family_index]
    sources = family.sources[positions]
    return Scored(
        outcomes(family.kind, verdicts["label"], images.labels[sources]),
        np.full(len(positions), family.name),
        family.severities()[positions],
        images.labels[sources],
        verdicts["label"],
        images.groups[sources],
        rankable(verdicts["score"]),
        verdicts["reason"],
        softmax_doubt(verdicts["logits"], verdicts["label"]),
        np.full(len(positions), family_index),
        positions,
        np.full(len(positions), np.nan),
    )
