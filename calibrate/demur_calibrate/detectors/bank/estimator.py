"""`bank`: confidence in a second opinion, and linear SVMs for the errors that it cannot see.

Arrays go in, and formulas come out:

    taps and logits -> signals (signals.py) -> members (members.py) -> score (score.py)
                                            -> reason (reasons.py)

The score and the reason learn from cross-fitted signals: an image's come from formulas that were
fitted without its group. That is how the signals of a new image will look.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from demur.promises.promise import Mask
from demur_calibrate.arrays import Features
from demur_calibrate.detectors.bank.evidence import Evidence, Formula, Signal
from demur_calibrate.detectors.bank.reasons import Reasons
from demur_calibrate.detectors.bank.score import Score
from demur_calibrate.detectors.bank.signals import SIGNALS, fit_signals
from demur_calibrate.detectors.examples import FEWEST_ERRORS, Examples
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.second_opinion import Opinion, common_classes
from demur_calibrate.figures.outcomes import GOOD
from demur_calibrate.tensor_names import PENULTIMATE


@dataclass(frozen=True)
class Bank:
    signals: Formula
    score: Score
    reasons: Reasons

    @classmethod
    def fit(
        cls,
        examples: Examples,
        depth_widths: Sequence[int],
        opinion: Opinion | None = None,
        seed: int = 0,
        signals: Mapping[str, Signal] = SIGNALS,
    ) -> "Bank":
        formula, values = cross_fit(examples, depth_widths, opinion, seed, signals)
        score = Score.fit(
            values, examples.outcome, learnt_errors(examples), common_classes(examples)
        )
        values |= scored(score, values, examples.features["logits"])
        return cls(formula, score, Reasons.fit(values, examples.outcome))

    def add_to(self, graph: DetectorGraph) -> tuple[str, str]:
        """The score and the reason, each N x 1."""
        values = self.signals(graph)
        values |= self.score.add_to(graph, values)
        return values["score"], self.reasons.add_to(graph, values)


def learnt_errors(examples: Examples) -> dict[str, Mask]:
    """The errors of each learnt member, for the members that have enough of them.

    Misclassified images get no member: they teach the second opinion, and an SVM on all the
    signals ranks them worse than that does.
    """
    is_learnt = examples.is_error & (examples.outcome != "misclassified")
    errors = {
        name: is_learnt & (examples.member == name)
        for name in np.unique(examples.member[is_learnt]).tolist()
    }
    return {name: rows for name, rows in errors.items() if are_enough(examples, rows)}


def are_enough(examples: Examples, errors: Mask) -> bool:
    """Whether a head can learn from them, whichever fold is left out."""
    return bool(errors.sum() >= FEWEST_ERRORS and len(set(examples.fold[errors])) >= 2)


def cross_fit(
    examples: Examples,
    depth_widths: Sequence[int],
    opinion: Opinion | None,
    seed: int,
    signals: Mapping[str, Signal],
) -> tuple[Formula, Features]:
    """The signals fitted on every example, and each one's values from a fit without its fold."""
    good, errors = examples.outcome == GOOD, learnt_errors(examples)
    tap_widths = [examples.features[PENULTIMATE].shape[1], *depth_widths]

    def fitted_without(fold: int | None) -> Formula:
        seen = examples.fold != fold
        evidence = Evidence(
            features=examples.features,
            labels=examples.label,
            good=good & seen,
            errors={name: rows & seen for name, rows in errors.items()},
            tap_widths=tap_widths,
            opinion=opinion.without(fold) if opinion else None,
            seed=seed,
        )
        return fit_signals(signals, evidence)

    values: Features = {}
    for fold in np.unique(examples.fold).tolist():
        in_fold, graph = examples.fold == fold, DetectorGraph.reading(examples.features)
        found = graph.evaluate(fitted_without(fold)(graph), examples[in_fold].features)
        for name, rows in found.items():
            if rows.ndim != 2 or not np.isfinite(rows).all():
                raise ValueError(f"The signal {name!r} must give finite values, N x 1 or wider.")
            values.setdefault(name, np.empty((len(examples), rows.shape[1]), np.float32))
            values[name][in_fold] = rows
    return fitted_without(None), values


def scored(score: Score, signals: Features, logits: np.ndarray) -> Features:
    """Runs the score's graph on these signals, for the values of all that `Score.add_to` gives."""
    tensors = {name: f"signal: {name}" for name in signals}
    inputs = {tensors[name]: values for name, values in signals.items()} | {"logits": logits}
    graph = DetectorGraph.reading(inputs)
    return graph.evaluate(score.add_to(graph, tensors), inputs)
