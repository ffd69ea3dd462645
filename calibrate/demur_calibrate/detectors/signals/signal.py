"""What a signal is fitted on, and what it gives back.

A node costs more to start than to compute, so a signal does not compute its own columns. It states
them as weights, and a handful of matrix products computes every signal's together (joining.py).
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from demur.promises.promise import Mask
from demur_calibrate.arrays import Features, Indices
from demur_calibrate.classifier.refitted import Layer
from demur_calibrate.detectors.heads import Matrix, Scaler
from demur_calibrate.detectors.verdict import DetectorGraph

Weights = dict[str, Matrix | float]  # on named tensors; one number stands for a whole tensor's
Tensors = dict[str, tuple[str, int]]  # by name: the tensor in the graph, and its width
# Always there: the row less its mean; the top logits less the mean logit; half of each logit's lead
# over the second; and, for columns only, the answer's log(p / (1 - p)).
ROW, CENTRED_TOP, HALF_LEADS, LOG_ODDS = "row", "centred top", "half leads", "log odds"


@dataclass(frozen=True)
class Evidence:
    """Activations of the fit part. Only the rows that `good` and `errors` mark may be learnt."""

    x: Matrix  # a row an image: the penultimate layer, each depth, then the top logits in order
    features: Features  # every tap, as it was harvested
    blocks: list[slice]  # of a row: the penultimate layer, then each depth
    scaler: Scaler  # of good images' rows
    good: Mask
    errors: Sequence[Mask]  # one for each learnt member
    labels: Indices
    widths: Mapping[str, int]  # of the taps and the logits
    seed: int
    opinion: Layer | None  # that saw no other rows


class Role(enum.Flag):
    """Every column feeds the learnt members. A role gives it a further use in the bank."""

    NONE = 0
    SURENESS = enum.auto()  # gets a "too sure" member of its own
    CONFIDENCE = enum.auto()  # the first that has it tells mistakes
    SUPPORT = enum.auto()  # for the answer; where it is very low, the reason is `ood`
    DISTANCE = enum.auto()  # gets a "too far" member of its own
    DISAGREEMENT = enum.auto()  # of two looks; gets a member of its own
    FLOORED = enum.auto()  # held at its least cross-fitted value


@dataclass(frozen=True)
class Column:
    """One number an image: weights on tensors and on the logarithms of sums, and a bias."""

    weights: Weights
    bias: float = 0.0
    role: Role = Role.NONE


@dataclass(frozen=True)
class Projection:
    """Of the row, under its name. `from_class(name)` is the same, less the answer's mean."""

    axes: Matrix
    class_means: Matrix


def from_class(name: str) -> str:
    return f"{name} from class"


@dataclass(frozen=True)
class Signal:
    """Each fold's must have the same columns, on the same scale."""

    columns: dict[str, Column]
    sums: dict[str, Weights] = field(default_factory=dict)  # weights on the tensors' squares
    # Adds the nodes of its own tensors, given the graph and ROW's name in it.
    tensors: Callable[[DetectorGraph, str], Tensors] = lambda graph, row: {}
    projections: dict[str, Projection] = field(default_factory=dict)
