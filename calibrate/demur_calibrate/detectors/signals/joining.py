"""The first stage of `bank`: a few dozen signals from the taps and the logits.

They are the margin of one linear SVM for each family of errors, distances from good images at each
depth, and measures of confidence. All are linear in the taps or in the logarithms of sums of
squares, so that a handful of matrix products computes them together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from sklearn.svm import LinearSVC

from demur_calibrate.detectors.examples import Examples, Training
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler, fit_linear, side_by_side
from demur_calibrate.detectors.signals.gaussians import Gaussian
from demur_calibrate.detectors.verdict import DetectorGraph
from demur_calibrate.folder.tensor_names import DEPTHS, PENULTIMATE
from demur_calibrate.graph.running import Session

TOP_LOGITS = 10
RANK, MOST_PROJECTION_VALUES = 48, 1_400_000
MOST_SVM_VALUES = 20_000_000  # liblinear takes 16 bytes for each
STRENGTH = 3.0  # the SVMs' C, times the number of features
Rows = NDArray[np.bool_]


def new_graph(widths: dict[str, int]) -> tuple[DetectorGraph, str]:
    """A graph, and in it the row of activations that the first stage reads."""
    graph = DetectorGraph(widths, TOP_LOGITS)
    taps = [name for name in (PENULTIMATE, DEPTHS) if name in widths]
    return graph, graph.concat([*taps, graph.top_logits])


def activations(widths: dict[str, int], examples: Examples) -> Matrix:
    graph, row = new_graph(widths)
    return Session(graph.signals_model(row=row))(examples.features)["row"]


@dataclass(frozen=True)
class Signals:
    scaler: Scaler
    blocks: list[slice]  # of the row: the penultimate layer, then each depth
    gaussians: list[Gaussian]
    margins: Linear  # of the standardised row

    @classmethod
    def fitted(
        cls, training: Training, x: Matrix, good: Rows, members: Sequence[Rows]
    ) -> "Signals":
        """From the rows of x that `good` and each of `members` mark."""
        edges = np.cumsum([0, training.widths[PENULTIMATE], *training.tap_widths])
        blocks = [slice(start, stop) for start, stop in pairwise(edges)]
        parts = [Scaler.of(x[good, block], 0.1) for block in (*blocks, slice(edges[-1], None))]
        scaler = Scaler(
            np.concatenate([part.mean for part in parts]),
            np.concatenate([part.deviation for part in parts]),
        )
        standard, labels = scaler(x[good]), training.examples.label[good]
        rank = min(RANK, MOST_PROJECTION_VALUES // (x.shape[1] * len(blocks)))
        classes = training.widths["logits"]
        gaussians = [Gaussian.of(standard[:, block], labels, classes, rank) for block in blocks]

        def margin(errors: Rows) -> Linear:
            most, rng = MOST_SVM_VALUES // (2 * x.shape[1]), np.random.default_rng(training.seed)
            sides = [rng.permutation(np.flatnonzero(side))[:most] for side in (good, errors)]
            rows = np.concatenate(sides)
            svm = LinearSVC(C=STRENGTH / x.shape[1], dual=False, tol=1e-2, class_weight="balanced")
            return fit_linear(svm, scaler(x[rows]), errors[rows])

        nothing = Linear(np.zeros((x.shape[1], 0)), np.zeros(0))
        return cls(scaler, blocks, gaussians, side_by_side([nothing, *map(margin, members)]))

    def add_to(self, graph: DetectorGraph, row: str) -> tuple[str, list[str]]:
        """The tensor of signals, and the name of each of its columns."""
        deviation, gaussians = self.scaler.deviation, self.gaussians
        whitening = block_diag(*(g.whitening for g in gaussians), np.zeros((graph.top_count, 0)))
        centred = graph.op("Sub", row, self.scaler.mean)
        whitened = graph.op("MatMul", centred, whitening / deviation[:, None])
        from_class = graph.product_minus(
            whitened,
            block_diag(*(g.within for g in gaussians)),
            graph.op("Gather", np.hstack([g.class_means for g in gaussians]), graph.predicted),
        )
        mean_logit = graph.reduce("ReduceMean", "logits")
        logits = graph.op("Sub", "logits", mean_logit)
        top = graph.product_minus(graph.top_logits, graph.rank(0), mean_logit)
        squared = {
            "row": (centred, len(deviation)),
            "whitened": (whitened, whitening.shape[1]),
            "from class": (from_class, whitening.shape[1]),
            "hidden": (PENULTIMATE, graph.widths[PENULTIMATE]),
            "logits": (logits, graph.widths["logits"]),
            "top": (top, 1),
        }
        joined, sums = graph.concat([tensor for tensor, _ in squared.values()]), self._sums()
        weights = _matrix({name: width for name, (_, width) in squared.items()}, sums)
        totals = graph.op("MatMul", graph.op("Mul", joined, joined), weights)
        logs = graph.op("Log", graph.op("Max", totals, 1e-6))

        terms = {"row": len(deviation), "log odds": 1, **dict.fromkeys(sums, 1)}
        formulas = self._formulas(graph.top_count)
        inputs = graph.concat([centred, graph.log_odds, logs])
        # Biases matter: each fold's stage must put its signals on the same scale.
        bias = np.zeros(len(formulas))
        bias[len(bias) - len(self.margins.bias) :] = self.margins.bias
        matrix = _matrix(terms, formulas)
        top_logits = slice(len(deviation) - graph.top_count, len(deviation))
        plain = np.array([not name.startswith("margin") for name in formulas])
        bias += plain * (self.scaler.mean[top_logits] @ matrix[top_logits])
        return graph.affine(inputs, matrix, bias), list(formulas)

    def _sums(self) -> dict[str, dict[str, Matrix | float]]:
        """Each sum of squares, as weights on the squared tensors."""
        sums: dict[str, dict[str, Matrix | float]] = {
            f"{name} norm": {name: 1.0} for name in ("hidden", "logits", "top")
        }
        ranks = [len(gaussian.variances) for gaussian in self.gaussians]
        owner = np.repeat(np.arange(len(ranks)), ranks)
        variances = np.concatenate([gaussian.variances for gaussian in self.gaussians])
        for at, (block, gaussian) in enumerate(zip(self.blocks, self.gaussians, strict=True)):
            own, row = 1.0 * (owner == at), np.zeros(len(self.scaler.deviation))
            row[block] = gaussian.residual_precision / self.scaler.deviation[block] ** 2
            explained = -gaussian.residual_precision * variances * own
            sums[f"distance {at}"] = {"row": row, "whitened": explained + own}
            sums[f"class distance {at}"] = {"row": row, "whitened": explained, "from class": own}
            sums[f"leading {at}"] = {"whitened": own}
            sums[f"class leading {at}"] = {"from class": own}
        return sums

    def _formulas(self, top_count: int) -> dict[str, dict[str, Matrix | float]]:
        """Each signal, as weights on the centred row, the log-odds and the sums' logarithms."""
        deviation = self.scaler.deviation

        def logit(rank: int) -> Matrix:
            return np.eye(1, len(deviation), len(deviation) - top_count + rank).ravel()

        formulas: dict[str, dict[str, Matrix | float]] = {
            "log odds": {"log odds": 1.0},
            "top logit": {"row": logit(0)},
            "lead over second": {"row": logit(0) - logit(1)},
            "lead over third": {"row": logit(0) - logit(min(2, top_count - 1))},
            "logit norm": {"logits norm": 1.0},
            "hidden norm": {"hidden norm": 1.0},
            "top over logit norm": {"top norm": 1.0, "logits norm": -1.0},
            "top over hidden norm": {"top norm": 1.0, "hidden norm": -1.0},
        }
        for at in range(len(self.blocks)):
            formulas[f"distance {at}"] = {f"distance {at}": 1.0}
            formulas[f"class distance {at}"] = {f"class distance {at}": 1.0}
            formulas[f"relative {at}"] = {f"class leading {at}": 1.0, f"leading {at}": -1.0}
        for at, weights in enumerate(self.margins.weights.T):
            formulas[f"margin {at}"] = {"row": weights / deviation}
        return formulas


def _matrix(widths: dict[str, int], columns: dict[str, dict[str, Matrix | float]]) -> Matrix:
    """Named weights, laid out for a product with these tensors side by side."""
    return np.column_stack(
        [
            np.concatenate(
                [np.broadcast_to(column.get(n, 0.0), width) for n, width in widths.items()]
            )
            for column in columns.values()
        ]
    )
