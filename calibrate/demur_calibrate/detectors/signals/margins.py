"""The margin of one linear SVM on the whole row, for each family of errors."""

import numpy as np
from sklearn.svm import LinearSVC

from demur_calibrate.detectors.heads import fit_linear
from demur_calibrate.detectors.signals.signal import ROW, Column, Evidence, Rows, Signal

MOST_SVM_VALUES = 20_000_000  # liblinear takes 16 bytes for each
STRENGTH = 3.0  # the SVMs' C, times the number of features


def margins(evidence: Evidence) -> Signal:
    x, scaler = evidence.x, evidence.scaler

    def margin(errors: Rows) -> Column:
        most, rng = MOST_SVM_VALUES // (2 * x.shape[1]), np.random.default_rng(evidence.seed)
        sides = [rng.permutation(np.flatnonzero(side))[:most] for side in (evidence.good, errors)]
        rows = np.concatenate(sides)
        svm = LinearSVC(C=STRENGTH / x.shape[1], dual=False, tol=1e-2, class_weight="balanced")
        head = fit_linear(svm, scaler(x[rows]), errors[rows])
        return Column({ROW: head.weights[:, 0] / scaler.deviation}, float(head.bias[0]))

    return Signal({f"margin {at}": margin(errors) for at, errors in enumerate(evidence.errors)})
