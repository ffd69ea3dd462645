"""Feinman et al.'s kernel density of the penultimate layer q, over the answer's reference points p:

    log mean(exp(-|q - p|^2 / (2 h^2)))

for a bandwidth h. The graph expands |q - p|^2 as |q|^2 - 2 q.p + |p|^2, and stores what depends
only on p.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from sklearn.metrics.pairwise import euclidean_distances

from demur_calibrate.detectors.formulas import DetectorGraph
from demur_calibrate.detectors.heads import Matrix
from demur_calibrate.tensor_names import PENULTIMATE

MOST_POINTS_A_CLASS = 1000
MOST_VALUES = 16_000_000  # 64 MB in the file


def points_a_class(classes: int, width: int) -> int:
    """The most reference points that a class may keep."""
    return max(1, min(MOST_POINTS_A_CLASS, MOST_VALUES // (classes * width)))


@dataclass(frozen=True)
class Density:
    centres: Matrix  # classes x width
    points: Matrix  # classes x slots x width: p / h^2, with p measured from its centre
    offsets: Matrix  # classes x slots: -|p|^2 / (2 h^2) - log(count); far below 0 if empty
    bandwidth: float

    @classmethod
    def of(
        cls, hidden: Matrix, labels: NDArray[np.int64], classes: int, bandwidth: float, cap: int
    ) -> "Density":
        """Takes each class's first `cap` points. A class with none gets the mean of all."""
        slots = min(cap, int(np.bincount(labels).max()))
        centres = np.empty((classes, hidden.shape[1]), np.float32)
        points = np.zeros((classes, slots, hidden.shape[1]), np.float32)
        offsets = np.full((classes, slots), -1e30, np.float32)
        overall = hidden.mean(0, keepdims=True)
        for label in range(classes):
            own = hidden[labels == label][:cap] if (labels == label).any() else overall
            # Centring keeps |q|^2 - 2 q.p + |p|^2 from cancelling in float32.
            centres[label] = own.mean(0)
            own = own.astype(np.float64) - centres[label]
            points[label, : len(own)] = own / bandwidth**2
            offsets[label, : len(own)] = -(own**2).sum(1) / (2 * bandwidth**2) - np.log(len(own))
        return cls(centres, points, offsets, bandwidth)

    def add_to(self, graph: DetectorGraph) -> str:
        """The log density, N x 1."""
        _, slots, width = self.points.shape
        query = graph.op("Sub", PENULTIMATE, graph.row_of_answer(self.centres))
        points = graph.row_of_answer(self.points)
        products = graph.op("MatMul", points, graph.reshape(query, -1, width, 1))
        exponents = graph.op(
            "Add", graph.reshape(products, -1, slots), graph.row_of_answer(self.offsets)
        )
        length = graph.reduce("ReduceSum", graph.op("Mul", query, query))
        query_term = graph.op("Div", length, 2 * self.bandwidth**2)
        return graph.op("Sub", graph.log_sum_exp(exponents), query_term)


def likeliest_bandwidth(
    hidden: Matrix, labels: NDArray[np.int64], groups: NDArray[np.int64], cap: int
) -> float:
    """The bandwidth under which each point is likeliest, given its class's other groups."""
    dimensions = max(1, int((hidden.std(0) > 0).sum()))  # a dead channel is none
    present = np.unique(labels)
    distances = []
    for label in present:
        rows = np.flatnonzero(labels == label)[:cap]
        asked = rows[: max(2, 2000 // len(present))]
        squared = euclidean_distances(hidden[asked].astype(float), hidden[rows], squared=True)
        squared[groups[asked, None] == groups[rows]] = np.inf
        distances.append(squared[np.isfinite(squared).any(1)])
    nearest = np.concatenate([squared.min(1) for squared in distances])
    if not nearest.any():  # no class has two different points
        return float(np.sqrt(hidden.var(0).sum() / dimensions)) or 1.0
    candidates = np.sqrt(nearest.mean() / dimensions) * np.geomspace(0.7, 8, 36)
    likelihoods = [
        sum(logsumexp(-squared / (2 * width**2), 1).sum() for squared in distances if len(squared))
        - len(nearest) * dimensions * np.log(width)
        for width in candidates
    ]
    return float(candidates[np.argmax(likelihoods)])
