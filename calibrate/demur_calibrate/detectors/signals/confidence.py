"""Eight measures of how sure the classifier is."""

import numpy as np

from demur_calibrate.detectors.heads import Matrix
from demur_calibrate.detectors.signals.signal import (
    CENTRED_TOP,
    HALF_LEADS,
    LOG_ODDS,
    ROW,
    Column,
    Evidence,
    Role,
    Signal,
    Weights,
)
from demur_calibrate.folder.tensor_names import PENULTIMATE


def confidence(evidence: Evidence) -> Signal:
    width, first = evidence.x.shape[1], evidence.blocks[-1].stop

    def logit(rank: int) -> Matrix:
        return np.eye(1, width, min(first + rank, width - 1)).ravel()

    def of_logits(weights: Matrix, role: Role = Role.NONE) -> Column:
        return Column({ROW: weights}, float(evidence.scaler.mean @ weights), role)

    columns = {
        LOG_ODDS: Column({LOG_ODDS: 1.0}, role=Role.SURENESS | Role.CONFIDENCE),
        "top logit": of_logits(logit(0), Role.SUPPORT),
        "lead over second": of_logits(logit(0) - logit(1)),
        "lead over third": of_logits(logit(0) - logit(2)),
        "logit norm": Column({"logits norm": 1.0}),
        "hidden norm": Column({"hidden norm": 1.0}),
        "top over logit norm": Column({"top norm": 1.0, "logits norm": -1.0}),
        "top over hidden norm": Column({"top norm": 1.0, "hidden norm": -1.0}),
    }
    classes = evidence.widths["logits"]
    first_of_top, second_of_top = np.eye(2, width - first)
    sums: dict[str, Weights] = {
        "hidden norm": {"hidden": 1.0},
        # Squares about the mean are those about the second logit, less that offset's.
        "logits norm": {HALF_LEADS: 4.0, CENTRED_TOP: -classes * second_of_top},
        "top norm": {CENTRED_TOP: first_of_top},
    }
    hidden = {"hidden": (PENULTIMATE, evidence.widths[PENULTIMATE])}
    return Signal(columns, sums, lambda graph, row: hidden)
