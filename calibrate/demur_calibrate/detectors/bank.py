"""`bank`: one linear SVM for each family of errors, and a few members that need no errors at all.

Signals (signals/) are cross-fitted by group, then expanded into hinges, which lets a linear
SVM reject both too little and too much of one. Each member gives a log-odds of error; the score is
their log-sum-exp. The constants were chosen on the benchmark's development images.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from demur_calibrate.detectors.examples import FEWEST_ERRORS, Examples, Fitted, Training
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear, side_by_side
from demur_calibrate.detectors.reasons import fit_reasons
from demur_calibrate.detectors.signals.joining import Signals, activations, new_graph
from demur_calibrate.detectors.signals.signal import Role, Rows
from demur_calibrate.figures.outcomes import DEGRADED, GOOD
from demur_calibrate.graph.running import Session

FOLDS = 4
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles of each signal
STRENGTH = 0.01  # the SVMs' C
DEGRADED_WEIGHT = 0.6  # of all degraded images together, beside the clean ones' 1
UNSURE_PRIOR = 1.05  # added to that member's log-odds
# A simple member is 0 at this quantile of the images to keep, and SLOPE lower at their median.
FAR_QUANTILE, FAR_SLOPE = 0.997, 13.0
SURE_QUANTILE, SURE_SLOPE = 0.998, 16.0


@dataclass(frozen=True)
class Hinges:
    """max(0, ±(signal - knot)). The median has both signs, so any linear term can be written."""

    map: Linear
    medians: Matrix

    @classmethod
    def of(cls, signals: Matrix) -> "Hinges":
        medians, same = np.median(signals, 0), np.eye(signals.shape[1])
        knots = sorted(KNOTS, key=lambda quantile: quantile != 0.5)
        rising = [Linear(same, -knot) for knot in np.quantile(signals, knots, axis=0)]
        return cls(side_by_side([Linear(-same, medians), *rising]), medians)

    def __call__(self, signals: Matrix) -> Matrix:
        return np.maximum(self.map(signals), 0)

    def line(self, column: int, slope: float, zero: float) -> Linear:
        """slope * (signal - zero), as weights on the hinges."""
        weights = np.zeros((len(self.map.bias), 1))
        weights[column], weights[len(self.medians) + column] = -slope, slope
        return Linear(weights, np.array([slope * (self.medians[column] - zero)]))


def fit_bank(training: Training) -> Fitted:
    examples = training.examples
    families, notes = _families(examples, training.attempted)
    x = activations(training.widths, examples)
    signals = _cross_fitted(training, x, list(families.values()))
    graph, row = new_graph(training.widths)
    good, degraded = examples.outcome == GOOD, examples.outcome == DEGRADED
    stage = Signals.fitted(training, x, good, list(families.values()))
    signal_row = stage.add_to(graph, row)

    hinges = Hinges.of(signals)
    keep = good + DEGRADED_WEIGHT * degraded * good.sum() / max(degraded.sum(), 1)
    expanded = hinges(signals)
    members = [_learnt_member(expanded, keep, errors) for errors in families.values()]
    members += _simple_members(hinges, signals, stage, examples)
    head = side_by_side(members)
    reasons = fit_reasons(expanded, logsumexp(head(expanded), 1), examples.outcome)
    hinge_map, head, reasons = _floored(hinges, signals, stage.having(Role.FLOORED), head, reasons)

    hinged = graph.op("Relu", graph.affine(signal_row, hinge_map.weights, hinge_map.bias))
    log_odds = graph.affine(hinged, head.weights, head.bias)
    terms = graph.log_sum_exp_terms(log_odds)
    lead, kind = graph.top(graph.affine(hinged, reasons.weights, reasons.bias), 1)
    reason = graph.op("Cast", graph.reshape(kind, -1), to=onnx.TensorProto.INT32)
    witnesses = {signal_row: signals.shape[1], log_odds: len(members), lead: 1}
    return Fitted(graph.finish(terms, witnesses, reason), notes)


def _floored(hinges: Hinges, signals: Matrix, columns: list[int], *heads: Linear) -> list[Linear]:
    """The hinges and their heads, with these columns held at their least cross-fitted value.

    Only the images that a signal was fitted on lie below it, and a head that ran on down there
    would reject them. One more hinge cancels the falling one, which costs no node.
    """
    below = Linear(-np.eye(signals.shape[1])[:, columns], signals[:, columns].min(0))
    return [
        side_by_side([hinges.map, below]),
        *(Linear(np.vstack([head.weights, -head.weights[columns]]), head.bias) for head in heads),
    ]


def _families(examples: Examples, attempted: frozenset[str]) -> tuple[dict[str, Rows], list[str]]:
    """The errors that each SVM learns. Misclassified images get none: there are few of them, and
    an SVM on all the signals ranks them worse than confidence alone does."""
    wrong = examples.outcome == "misclassified"
    names = np.where(wrong, "misclassified", examples.member)
    families, notes = {}, []
    for name in sorted({"misclassified", *names[examples.is_error], *attempted}):
        errors = examples.is_error & (names == name)
        if errors.sum() < FEWEST_ERRORS or len(set(examples.folds(FOLDS)[errors])) < 2:
            notes.append(f"Too few {name} errors to learn from ({errors.sum()}); fitted without.")
        elif name != "misclassified":
            families[name] = errors
    return families, notes


def _cross_fitted(training: Training, x: Matrix, families: list[Rows]) -> Matrix:
    """Each image's signals from a first stage that saw neither it nor its variants."""
    examples = training.examples
    folds, good, parts = examples.folds(FOLDS), examples.outcome == GOOD, []
    for fold in np.unique(folds):
        others = folds != fold
        stage = Signals.fitted(training, x, good & others, [errors & others for errors in families])
        graph, row = new_graph(training.widths)
        model = graph.signals_model(signals=stage.add_to(graph, row))
        parts.append(Session(model)(examples[~others].features)["signals"])
    signals = np.empty((len(examples), parts[0].shape[1]))
    signals[np.argsort(folds, kind="stable")] = np.concatenate(parts)
    return signals


def _learnt_member(expanded: Matrix, keep: Matrix, errors: Rows) -> Linear:
    """An SVM, Platt-scaled with both sides weighted alike."""
    rows = errors | (keep > 0)
    weights = rows.sum() / 2 * (errors / errors.sum() + keep / keep.sum())[rows]
    scaler = Scaler.of(expanded)
    svm = LinearSVC(C=STRENGTH, dual=False, tol=1e-2)
    margin = fit_linear(svm, scaler(expanded[rows]), errors[rows], weights).after(scaler)
    platt = fit_linear(LogisticRegression(), margin(expanded[rows]), errors[rows], weights)
    return Linear(margin.weights @ platt.weights, platt(margin.bias))


def _simple_members(
    hinges: Hinges, signals: Matrix, stage: Signals, examples: Examples
) -> list[Linear]:
    """Too unsure, too sure, or far from every good image: these need no made errors, so they also
    catch families that were never seen."""
    good, wrong = examples.outcome == GOOD, examples.outcome == "misclassified"

    def tail(column: int, rows: Rows, quantile: float, slope: float) -> Linear:
        values = signals[rows, column]
        median, edge = np.quantile(values, [0.5, quantile])
        reach = np.copysign(max(abs(edge - median), 0.05), quantile - 0.5)
        return hinges.line(column, slope / reach, median + reach)

    sureness = stage.having(Role.SURENESS)[0]
    unsure = tail(sureness, good, 0.1, 3.0)
    if wrong.sum() >= FEWEST_ERRORS:
        columns, rows = stage.having(Role.CONFIDENCE), good | wrong
        regression = LogisticRegression(class_weight="balanced")
        fitted = fit_linear(regression, signals[rows][:, columns], wrong[rows])
        if fitted.weights.sum() < 0:
            lines = [
                hinges.line(c, w, 0) for c, w in zip(columns, fitted.weights[:, 0], strict=True)
            ]
            unsure = Linear(
                np.sum([line.weights for line in lines], 0),
                np.sum([line.bias for line in lines], 0) + fitted.bias + UNSURE_PRIOR,
            )
    distances = stage.having(Role.DISTANCE)
    return [
        unsure,
        tail(sureness, good, SURE_QUANTILE, SURE_SLOPE),
        *(tail(column, ~examples.is_error, FAR_QUANTILE, FAR_SLOPE) for column in distances),
    ]
