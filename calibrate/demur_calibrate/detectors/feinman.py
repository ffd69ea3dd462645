"""Feinman et al.: logistic regression on z-scored kernel density and dropout uncertainty.

Adversarial images are the positives; clean and equally noisy ones are the negatives.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

from demur.errors import DemurError
from demur_calibrate.arrays import Features
from demur_calibrate.data.split import group_folds
from demur_calibrate.detectors.density import Density, likeliest_bandwidth, points_a_class
from demur_calibrate.detectors.examples import FEWEST_ERRORS, Examples, Fitted, Training
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.heads import Matrix, Scaler, fit_linear
from demur_calibrate.detectors.verdict import decide
from demur_calibrate.figures.outcomes import GOOD, NOISY
from demur_calibrate.tensor_names import PENULTIMATE, UNCERTAINTY

_FOLDS = 5


def signals(density: Density, widths: dict[str, int], features: Features) -> Matrix:
    """Log density and uncertainty, as two columns."""
    graph = DetectorGraph(widths)
    both = graph.concat([density.add_to(graph), UNCERTAINTY])
    return graph.evaluate({"both": both}, features, batch=16)["both"]


def fit_feinman(training: Training, cap: int | None = None) -> Fitted:
    """score = w . [log density, uncertainty] + b. `cap` limits the density's points a class."""
    everything, widths = training.examples, training.widths
    notes = []
    positive = everything.outcome == "adversarial"
    if positive.sum() < FEWEST_ERRORS:
        positive = everything.is_error
        notes.append("With too few adversarial images, `feinman` was fitted on the other errors.")
    if positive.sum() < FEWEST_ERRORS:
        raise DemurError(
            f"There are only {positive.sum()} errors to fit `feinman` on. "
            "Skip fewer families, add --errors, or use another --detector."
        )
    examples = everything[positive | np.isin(everything.outcome, (GOOD, NOISY))]
    reference = training.reference or everything[everything.member == "clean"]
    reference = reference[np.random.default_rng(training.seed).permutation(len(reference))]
    cap = cap or points_a_class(widths["logits"], widths[PENULTIMATE])
    bandwidth = training.bandwidth or likeliest_bandwidth(
        reference.features[PENULTIMATE], reference.label, reference.group, cap
    )

    def density_of(points: Examples) -> Density:
        return Density.of(
            points.features[PENULTIMATE], points.label, widths["logits"], bandwidth, cap
        )

    density = density_of(reference)
    if training.reference:
        values = signals(density, widths, examples.features)
    else:  # an image must not find itself among the points
        values = np.empty((len(examples), 2), np.float32)
        folds = group_folds(examples.label, examples.group, training.seed, _FOLDS)
        for fold in np.unique(folds):
            held = examples[folds == fold]
            others = reference[~np.isin(reference.group, held.group)]
            values[folds == fold] = signals(density_of(others), widths, held.features)
    scaler = Scaler.of(values)
    head = fit_linear(LogisticRegression(), scaler(values), examples.is_error).after(scaler)

    graph = DetectorGraph(widths)
    both = graph.concat([density.add_to(graph), UNCERTAINTY])
    score = graph.linear(both, head)
    slots = density.points.shape[1]
    notes.append(f"The density has bandwidth {bandwidth:.3g} and up to {slots:,} points a class.")
    if empty := widths["logits"] - len(np.unique(reference.label)):
        notes.append(
            f"{empty:,} classes have no reference image, so their images will be rejected more "
            "often. Give the training images as --reference."
        )
    return Fitted(decide(graph, score, None, training.dead_rule), notes)
