"""The detectors. Each is fitted on `Training`, and frozen as an ONNX graph from taps to verdict."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from demur_calibrate.detectors.bank.estimator import Bank, are_enough
from demur_calibrate.detectors.examples import Fitted, Training
from demur_calibrate.detectors.feinman import fit_feinman
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.gorbett import fit_gorbett
from demur_calibrate.detectors.second_opinion import fit_opinion, teachable_classes
from demur_calibrate.detectors.verdict import decide

_NO_OPINION = (
    "The classes have too few labelled groups each to teach the detector the classifier's "
    "mistakes on your images. With about ten each, it can learn them."
)


def fit_bank(training: Training) -> Fitted:
    examples = training.examples
    opinion = None if training.answer_is_learnt else fit_opinion(examples)
    bank = Bank.fit(examples, training.tap_widths, opinion, training.seed)
    graph = DetectorGraph(training.widths)
    model = decide(graph, *bank.add_to(graph), training.dead_rule)
    notes = _errors_not_learnt(training, learnt_mistakes=training.answer_is_learnt or bool(opinion))
    if not (training.answer_is_learnt or teachable_classes(examples).any()):
        notes.append(_NO_OPINION)
    if opinion is None:
        return Fitted(model, notes)
    return Fitted(model, notes, opinion.layer, opinion.answers_better)


def _errors_not_learnt(training: Training, learnt_mistakes: bool) -> list[str]:
    """A note for each sort of error that was sought, and of which too few were found."""
    examples, notes = training.examples, []
    sorts = np.where(examples.outcome == "misclassified", "misclassified", examples.member)
    for sort in sorted({"misclassified", *sorts[examples.is_error], *training.attempted}):
        errors = examples.is_error & (sorts == sort)
        is_learnt = sort == "misclassified" and learnt_mistakes
        if not (is_learnt or are_enough(examples, errors)):
            notes.append(f"Too few {sort} errors to learn from ({errors.sum()}); fitted without.")
    return notes


def fit_msp(training: Training) -> Fitted:
    """Hendrycks and Gimpel's baseline: the top softmax probability p, as log((1 - p) / p)."""
    graph = DetectorGraph(training.widths)
    return Fitted(decide(graph, graph.op("Neg", graph.log_odds), None, training.dead_rule), [])


@dataclass(frozen=True)
class Detector:
    fit: Callable[[Training], Fitted]
    options: tuple[str, ...] = ()  # that only some detectors have a use for
    learns_cameras: bool = False  # the papers' detectors are fitted on images as they come
    needs_dropout: bool = False
    needs_noise: bool = False  # harmless copies, as noisy as the attacked ones


DETECTORS = {
    "bank": Detector(fit_bank, ("degraded", "tap", "looks"), learns_cameras=True),
    "gorbett": Detector(fit_gorbett),
    "feinman": Detector(
        fit_feinman, ("reference", "bandwidth"), needs_dropout=True, needs_noise=True
    ),
    "msp": Detector(fit_msp),
}
