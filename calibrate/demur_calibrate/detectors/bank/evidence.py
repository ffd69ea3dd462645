"""What a signal is fitted on, and what it gives back.

A signal is a number, or a few, that is computed from an image's taps and logits.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from demur.promises.promise import Mask
from demur_calibrate.arrays import Features, Indices
from demur_calibrate.classifier.refitted import Layer
from demur_calibrate.detectors.formulas import DetectorGraph

# Adds its nodes to the graph, and returns the tensors by name, each N x 1 or wider.
Formula = Callable[[DetectorGraph], dict[str, str]]

# The signals that the head reads by name. The first three must be there.
LOG_ODDS, TOP_LOGIT, CLASS_DISTANCE = "log odds", "top logit", "class distance"
JOINT_LOG_ODDS, DROP_IN_LOG_ODDS = "joint log odds", "drop in log odds"
REFITTED_LOG_ODDS = "refitted log odds"


@dataclass(frozen=True)
class Evidence:
    """The fit part, a row an image. Learn only from the rows that `good` and `errors` mark: the
    rest are the fold that the signal will be tried on."""

    features: Features  # `logits` and each tap, by their tensor names
    labels: Indices
    good: Mask  # clean images that are classified correctly
    errors: Mapping[str, Mask]  # those of each learnt member
    tap_widths: Sequence[int]  # of the penultimate layer, then of each depth
    opinion: Layer | None  # the second opinion, fitted without the same fold
    seed: int


# A signal's formula must give the same names, on the same scale, in every fold.
Signal = Callable[[Evidence], Formula]
