"""Low-rank Mahalanobis distances of each block of activations, overall and from each class.

The leading principal directions have a variance each and all others share one (probabilistic PCA).
That keeps the file small, and a singular covariance cannot arise. The leading ones are turned so
that they do not correlate within a class, and one projection then serves both distances.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from sklearn.utils.extmath import randomized_svd

from demur_calibrate.detectors.heads import Matrix
from demur_calibrate.detectors.signals.signal import (
    ROW,
    Column,
    Evidence,
    Projection,
    Role,
    Signal,
    Weights,
    from_class,
)

RANK, MOST_PROJECTION_VALUES = 20, 1_400_000
_VARIANCE_FLOOR = 0.02  # of a standardised channel's


@dataclass(frozen=True)
class Gaussian:
    """For standardised x, in terms of a = x @ axes, whose columns are orthonormal."""

    axes: Matrix
    class_means: Matrix
    variances: Matrix
    class_variances: Matrix
    residual_precision: float  # of |x|^2 - |a|^2

    @classmethod
    def of(cls, x: Matrix, labels: NDArray[np.int64], classes: int, rank: int) -> "Gaussian":
        count, width = x.shape
        rank = max(1, min(rank, width, count // 4))
        _, singular, directions = randomized_svd(x.astype(np.float64), rank, random_state=0)
        left = float((x.astype(np.float64) ** 2).sum() - (singular**2).sum()) / count
        precision = 1 / (left / (width - rank) + _VARIANCE_FLOOR) if rank < width else 0.0

        leading = x @ directions.T
        means = np.zeros((classes, rank))
        np.add.at(means, labels, leading)
        # One imagined image at the overall mean steadies a class with few images, or none.
        means /= np.bincount(labels, minlength=classes)[:, None] + 1
        offsets = leading - means[labels]
        spreads, turn = np.linalg.eigh(offsets.T @ offsets / count)
        variances = ((leading @ turn) ** 2).mean(0) + _VARIANCE_FLOOR
        class_variances = np.maximum(spreads, 0) + _VARIANCE_FLOOR
        return cls(directions.T @ turn, means @ turn, variances, class_variances, precision)


def distances(evidence: Evidence) -> Signal:
    x, good, blocks, scaler = evidence.x, evidence.good, evidence.blocks, evidence.scaler
    standard, labels, classes = scaler(x[good]), evidence.labels[good], evidence.widths["logits"]
    rank = min(RANK, MOST_PROJECTION_VALUES // (x.shape[1] * len(blocks)))
    gaussians = [Gaussian.of(standard[:, block], labels, classes, rank) for block in blocks]

    owner = np.repeat(np.arange(len(blocks)), [len(g.variances) for g in gaussians])
    variances = np.concatenate([gaussian.variances for gaussian in gaussians])
    class_variances = np.concatenate([gaussian.class_variances for gaussian in gaussians])
    sums: dict[str, Weights] = {}
    columns = {}
    for at, (block, gaussian) in enumerate(zip(blocks, gaussians, strict=True)):
        own, row = 1.0 * (owner == at), np.zeros(x.shape[1])
        row[block] = gaussian.residual_precision / scaler.deviation[block] ** 2
        explained = -gaussian.residual_precision * own
        overall, within = own / variances, own / class_variances
        sums[f"distance {at}"] = {ROW: row, "leading": explained + overall}
        sums[f"class distance {at}"] = {
            ROW: row,
            "leading": explained,
            from_class("leading"): within,
        }
        sums[f"leading {at}"] = {"leading": overall}
        sums[f"class leading {at}"] = {from_class("leading"): within}
        columns[f"distance {at}"] = Column({f"distance {at}": 1.0})
        columns[f"class distance {at}"] = Column({f"class distance {at}": 1.0}, role=Role.DISTANCE)
        # A class of one or two images has its mean almost on them, nearer than any new image comes.
        relative: Weights = {f"class leading {at}": 1.0, f"leading {at}": -1.0}
        columns[f"relative {at}"] = Column(relative, role=Role.FLOORED)
    axes = block_diag(*(g.axes for g in gaussians), np.zeros((x.shape[1] - blocks[-1].stop, 0)))
    means = np.hstack([gaussian.class_means for gaussian in gaussians])
    leading = Projection(axes / scaler.deviation[:, None], means)
    return Signal(columns, sums, projections={"leading": leading})
