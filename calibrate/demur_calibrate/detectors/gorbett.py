"""Gorbett and Blanchard: one linear SVM on penultimate activations and the sorted softmax.

As in the paper, features are not scaled, and errors of all kinds are pooled against as many good
images.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import LinearSVC

from demur.errors import DemurError
from demur_calibrate.detectors.examples import FEWEST_ERRORS, Examples, Fitted, Training
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.heads import fit_linear
from demur_calibrate.detectors.verdict import decide
from demur_calibrate.figures.outcomes import GOOD, reason_for
from demur_calibrate.tensor_names import PENULTIMATE

FeatureSet = Literal["softmax", "hidden", "combined"]
_TENSORRT_TOP_K = 3839  # with more classes, the softmax is over this many top logits
_MOST_VALUES = 30_000_000  # liblinear takes 16 bytes for each


def fit_gorbett(training: Training) -> Fitted:
    examples = training.examples
    most = _MOST_VALUES // (2 * (training.widths[PENULTIMATE] + training.widths["logits"]))
    rows = pooled_sample(examples, most, np.random.default_rng(training.seed))
    return fit_svm(replace(training, examples=examples[rows]), "combined")


def pooled_sample(examples: Examples, most: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The rows of equally many good images and errors, the errors drawn from each kind in turn."""
    good = rng.permutation(np.flatnonzero(examples.outcome == GOOD))
    errors = rng.permutation(np.flatnonzero(examples.is_error))
    if len(errors) < FEWEST_ERRORS:
        raise DemurError(
            f"There are only {len(errors)} errors to fit `gorbett` on. "
            "Skip fewer families, add --errors, or use another --detector."
        )
    kinds = np.array([reason_for(outcome) for outcome in examples.outcome[errors]])
    turns = np.zeros(len(errors))
    for kind in set(kinds):
        turns[kinds == kind] = np.arange((kinds == kind).sum())
    count = min(len(good), len(errors), most)
    return np.concatenate([good[:count], errors[np.argsort(turns, kind="stable")[:count]]])


def fit_svm(training: Training, feature_set: FeatureSet) -> Fitted:
    """score = w . [penultimate layer, sorted softmax] + b, or with only one of the two."""
    examples, graph = training.examples, DetectorGraph(training.widths, _TENSORRT_TOP_K)
    parts = [] if feature_set == "softmax" else [PENULTIMATE]
    if feature_set != "hidden":
        parts.append(graph.op("Softmax", graph.top_logits))
    features = graph.concat(parts)
    values = graph.evaluate({"features": features}, examples.features)["features"]
    svm = LinearSVC(tol=1e-5, class_weight="balanced", random_state=0)
    head = fit_linear(svm, values, examples.is_error)
    return Fitted(decide(graph, graph.linear(features, head), None, training.dead_rule), [])
