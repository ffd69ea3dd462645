"""The margin of one linear SVM on the whole row, for each learnt member's errors."""

import numpy as np
from sklearn.svm import LinearSVC

from demur.promises.promise import Mask
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear
from demur_calibrate.detectors.signals.signal import ROW, Column, Evidence, Signal

MOST_SVM_VALUES = 20_000_000  # liblinear takes 16 bytes for each
STRENGTH = 3.0  # the SVMs' C, times the number of features


def margins(evidence: Evidence) -> Signal:
    columns = {}
    for at, errors in enumerate(evidence.errors):
        head = margin(evidence.x, evidence.scaler, evidence.good, errors, evidence.seed)
        columns[f"margin {at}"] = Column({ROW: head.weights[:, 0]}, head.bias[0])
    return Signal(columns)


def margin(x: Matrix, scaler: Scaler, good: Mask, errors: Mask, seed: int) -> Linear:
    """For rows less the scaler's mean."""
    most, rng = MOST_SVM_VALUES // (2 * x.shape[1]), np.random.default_rng(seed)
    rows = np.concatenate([rng.permutation(np.flatnonzero(side))[:most] for side in (good, errors)])
    svm = LinearSVC(C=STRENGTH / x.shape[1], dual=False, tol=1e-2, class_weight="balanced")
    head = fit_linear(svm, scaler(x[rows]), errors[rows])
    return Linear(head.weights / scaler.deviation[:, None], head.bias)
