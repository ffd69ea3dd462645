"""Low-rank Mahalanobis distances of each block of activations, overall and from each class.

The leading principal directions are whitened one by one and all others share one variance
(probabilistic PCA). That keeps the file small, and a singular covariance cannot arise.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from sklearn.covariance import ledoit_wolf
from sklearn.utils.extmath import randomized_svd

from demur_calibrate.detectors.heads import Matrix
from demur_calibrate.detectors.signals.signal import (
    ROW,
    Column,
    Evidence,
    Role,
    Signal,
    Tensors,
    Weights,
)
from demur_calibrate.detectors.verdict import DetectorGraph

RANK, MOST_PROJECTION_VALUES = 48, 1_400_000
_VARIANCE_FLOOR = 0.02  # of a standardised channel's


@dataclass(frozen=True)
class Gaussian:
    """For standardised x: a = x @ whitening, and b = a @ within - class_means[class]."""

    whitening: Matrix
    within: Matrix
    class_means: Matrix
    # The distance in the remaining directions is residual_precision * (|x|^2 - variances . a^2).
    variances: Matrix
    residual_precision: float

    @classmethod
    def of(cls, x: Matrix, labels: NDArray[np.int64], classes: int, rank: int) -> "Gaussian":
        count, width = x.shape
        rank = max(1, min(rank, width, count // 4))
        _, singular, directions = randomized_svd(x.astype(np.float64), rank, random_state=0)
        variances = singular**2 / count + _VARIANCE_FLOOR
        whitening = directions.T / np.sqrt(variances)
        left = float((x.astype(np.float64) ** 2).sum() - (singular**2).sum()) / count
        precision = 1 / (left / (width - rank) + _VARIANCE_FLOOR) if rank < width else 0.0

        whitened = x @ whitening
        means = np.zeros((classes, rank))
        np.add.at(means, labels, whitened)
        # One imagined image at the overall mean steadies a class with few images, or none.
        means /= np.bincount(labels, minlength=classes)[:, None] + 1
        scatter = ledoit_wolf(whitened - means[labels], assume_centered=True)[0]
        spreads, axes = np.linalg.eigh(scatter)
        within = axes / np.sqrt(np.maximum(spreads, 0) + 1e-3)
        return cls(whitening, within, means @ within, variances, precision)


def distances(evidence: Evidence) -> Signal:
    x, good, blocks, scaler = evidence.x, evidence.good, evidence.blocks, evidence.scaler
    standard, labels, classes = scaler(x[good]), evidence.labels[good], evidence.widths["logits"]
    rank = min(RANK, MOST_PROJECTION_VALUES // (x.shape[1] * len(blocks)))
    gaussians = [Gaussian.of(standard[:, block], labels, classes, rank) for block in blocks]

    owner = np.repeat(np.arange(len(blocks)), [len(g.variances) for g in gaussians])
    variances = np.concatenate([gaussian.variances for gaussian in gaussians])
    sums: dict[str, Weights] = {}
    columns = {}
    for at, (block, gaussian) in enumerate(zip(blocks, gaussians, strict=True)):
        own, row = 1.0 * (owner == at), np.zeros(x.shape[1])
        row[block] = gaussian.residual_precision / scaler.deviation[block] ** 2
        explained = -gaussian.residual_precision * variances * own
        sums[f"distance {at}"] = {ROW: row, "whitened": explained + own}
        sums[f"class distance {at}"] = {ROW: row, "whitened": explained, "from class": own}
        sums[f"leading {at}"] = {"whitened": own}
        sums[f"class leading {at}"] = {"from class": own}
        columns[f"distance {at}"] = Column({f"distance {at}": 1.0})
        columns[f"class distance {at}"] = Column({f"class distance {at}": 1.0}, role=Role.DISTANCE)
        # A class of one or two images has its mean almost on them, nearer than any new image comes.
        relative: Weights = {f"class leading {at}": 1.0, f"leading {at}": -1.0}
        columns[f"relative {at}"] = Column(relative, role=Role.FLOORED)
    return Signal(columns, sums, partial(_tensors, gaussians, scaler.deviation))


def _tensors(
    gaussians: list[Gaussian], deviation: Matrix, graph: DetectorGraph, row: str
) -> Tensors:
    whitening = block_diag(*(g.whitening for g in gaussians), np.zeros((graph.top_count, 0)))
    whitened = graph.op("MatMul", row, whitening / deviation[:, None])
    from_class = graph.product_minus(
        whitened,
        block_diag(*(g.within for g in gaussians)),
        graph.op("Gather", np.hstack([g.class_means for g in gaussians]), graph.predicted),
    )
    width = whitening.shape[1]
    return {"whitened": (whitened, width), "from class": (from_class, width)}
