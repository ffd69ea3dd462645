"""Mahalanobis distances of the penultimate layer from the right answers of the answer's class.

The covariance is of low rank (probabilistic PCA: Tipping and Bishop 1999). The leading principal
directions have a variance each and all others share one, so the file stays small and the covariance
is never singular. For a standardised layer x, with a = x @ axes and the answer's class mean m:

    within    = sum((a - m)^2 / class_variances)
    overall   = sum(a^2 / variances)
    residual  = (|x|^2 - |a|^2) / residual_variance

    class distance     = log(within + residual)      Lee et al. 2018
    relative distance  = log(within / overall)       after Ren et al. 2021
"""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from demur_calibrate.arrays import Indices
from demur_calibrate.detectors.bank.evidence import CLASS_DISTANCE, Evidence, Formula
from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.heads import QUIET_CHANNEL, Matrix, Scaler
from demur_calibrate.tensor_names import PENULTIMATE

RANK = 20
_VARIANCE_FLOOR = 0.02  # of a standardised channel's
_DISTANCE_FLOOR = 1e-6  # for the logarithm


def distances(evidence: Evidence) -> Formula:
    hidden = evidence.features[PENULTIMATE][evidence.good]
    classes = evidence.features["logits"].shape[1]
    return Gaussian.of(hidden, evidence.labels[evidence.good], classes).add_to


@dataclass(frozen=True)
class Gaussian:
    scaler: Scaler
    axes: Matrix  # width x rank, orthonormal. Along them, no two values correlate within a class
    class_means: Matrix  # classes x rank
    variances: Matrix  # rank
    class_variances: Matrix  # rank
    residual_variance: float  # infinite where the axes leave nothing out

    @classmethod
    def of(cls, hidden: Matrix, labels: Indices, classes: int) -> "Gaussian":
        scaler = Scaler.of(hidden, QUIET_CHANNEL)
        x = scaler(hidden).astype(np.float64)
        count, width = x.shape
        rank = max(1, min(RANK, width, count // 4))
        _, singular_values, directions = randomized_svd(x, rank, random_state=0)
        unexplained = float(np.vdot(x, x) - singular_values @ singular_values) / count
        residual_variance = (
            unexplained / (width - rank) + _VARIANCE_FLOOR if rank < width else np.inf
        )

        leading = x @ directions.T
        means = np.zeros((classes, rank))
        np.add.at(means, labels, leading)
        # One imagined image at the overall mean steadies a class with few images, or none.
        means /= np.bincount(labels, minlength=classes)[:, None] + 1
        offsets = leading - means[labels]
        class_variances, rotation = np.linalg.eigh(offsets.T @ offsets / count)
        return cls(
            scaler,
            directions.T @ rotation,
            means @ rotation,
            ((leading @ rotation) ** 2).mean(0) + _VARIANCE_FLOOR,
            np.maximum(class_variances, 0) + _VARIANCE_FLOOR,
            residual_variance,
        )

    def add_to(self, graph: DetectorGraph) -> dict[str, str]:
        centred, deviation = graph.op("Sub", PENULTIMATE, self.scaler.mean), self.scaler.deviation
        a = graph.op("MatMul", centred, self.axes / deviation[:, None])
        from_class = graph.op("Sub", a, graph.row_of_answer(self.class_means))
        terms = graph.concat([centred, a, from_class])

        # Each sum, as weights on the squares of those three terms.
        not_x = np.zeros_like(deviation)
        not_a = np.zeros_like(self.variances)
        within = np.r_[not_x, not_a, 1 / self.class_variances]
        overall = np.r_[not_x, 1 / self.variances, not_a]
        residual = np.r_[1 / deviation**2, -np.ones_like(not_a), not_a] / self.residual_variance
        sums = graph.affine(
            graph.op("Mul", terms, terms),
            np.column_stack([within + residual, within, overall]),
            [_DISTANCE_FLOOR],
        )
        logs = graph.op("Log", sums)
        return {
            CLASS_DISTANCE: graph.column(logs, 0),
            "relative distance": graph.op("Sub", graph.column(logs, 1), graph.column(logs, 2)),
        }
