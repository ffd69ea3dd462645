"""The margin of a linear SVM on the activations, for each learnt member's errors.

This is the method of Gorbett and Blanchard, with an SVM for each sort of error. The activations are
the penultimate layer, the taps at each depth, and the top logits in falling order.
"""

from collections.abc import Callable

import numpy as np
from sklearn.svm import LinearSVC

from demur.promises.promise import Mask
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.refitted import TAPS
from demur_calibrate.detectors.bank.evidence import Evidence, Formula
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear

MOST_SVM_VALUES = 20_000_000  # liblinear takes 16 bytes for each
STRENGTH = 3.0  # the SVMs' C, times the number of features


def margins(evidence: Evidence) -> Formula:
    def activations(graph: DetectorGraph) -> str:
        return graph.concat([*(tap for tap in TAPS if tap in graph.widths), graph.top_logits])

    def activations_at(rows: Indices) -> Matrix:
        graph = DetectorGraph.reading(evidence.features)
        features = {name: values[rows] for name, values in evidence.features.items()}
        return graph.evaluate({"x": activations(graph)}, features)["x"]

    scaler = Scaler.by_block(activations_at(np.flatnonzero(evidence.good)), evidence.tap_widths)
    svms = {
        f"margin of {name}": fit_margin(
            activations_at, scaler, evidence.good, errors, evidence.seed
        )
        for name, errors in evidence.errors.items()
    }

    def formula(graph: DetectorGraph) -> dict[str, str]:
        # Centring first keeps large terms from cancelling, where a GPU rounds its products.
        centred = graph.op("Sub", activations(graph), scaler.mean)
        return {name: graph.linear(centred, svm) for name, svm in svms.items()}

    return formula


def fit_margin(
    values_at: Callable[[Indices], Matrix], scaler: Scaler, good: Mask, errors: Mask, seed: int
) -> Linear:
    """An SVM's signed margin, positive for errors, as a map from values less the scaler's mean.

    `values_at` gives some rows' values. Both sides weigh alike, and a large one is sampled.
    """
    width, rng = len(scaler.mean), np.random.default_rng(seed)
    most = MOST_SVM_VALUES // (2 * width)
    rows = np.concatenate([rng.permutation(np.flatnonzero(side))[:most] for side in (good, errors)])
    svm = LinearSVC(C=STRENGTH / width, dual=False, tol=1e-2, class_weight="balanced")
    head = fit_linear(svm, scaler(values_at(rows)), errors[rows])
    return Linear(head.weights / scaler.deviation[:, None], head.bias)
