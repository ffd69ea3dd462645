"""Fit every signal of the table, and compute all their columns in a few matrix products."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from demur_calibrate.classifier.refitted import Layer
from demur_calibrate.detectors.examples import Examples, Training
from demur_calibrate.detectors.heads import Matrix, Scaler
from demur_calibrate.detectors.signals.signal import (
    LOG_ODDS,
    ROW,
    Column,
    Evidence,
    Role,
    Rows,
    Signal,
    Tensors,
    Weights,
)
from demur_calibrate.detectors.signals.table import SIGNALS
from demur_calibrate.detectors.verdict import DetectorGraph
from demur_calibrate.folder.tensor_names import DEPTHS, PENULTIMATE
from demur_calibrate.graph.running import Session

TOP_LOGITS = 10
_Value = TypeVar("_Value")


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
    mean: Matrix  # of good images' rows
    signals: list[Signal]

    @classmethod
    def fitted(
        cls,
        training: Training,
        x: Matrix,
        good: Rows,
        errors: Sequence[Rows],
        opinion: Layer | None,
    ) -> "Signals":
        """From the rows of x that `good` and each of `errors` mark."""
        edges = np.cumsum([0, training.widths[PENULTIMATE], *training.tap_widths])
        blocks = [slice(start, stop) for start, stop in pairwise(edges)]
        parts = [Scaler.of(x[good, block], 0.1) for block in (*blocks, slice(edges[-1], None))]
        scaler = Scaler(
            np.concatenate([part.mean for part in parts]),
            np.concatenate([part.deviation for part in parts]),
        )
        examples, widths, seed = training.examples, training.widths, training.seed
        evidence = Evidence(
            x,
            examples.features,
            blocks,
            scaler,
            good,
            errors,
            examples.label,
            widths,
            seed,
            opinion,
        )
        return cls(scaler.mean, [fit(evidence) for fit in SIGNALS])

    @property
    def columns(self) -> dict[str, Column]:
        return _merged(*(signal.columns for signal in self.signals))

    def having(self, role: Role) -> list[int]:
        return [at for at, column in enumerate(self.columns.values()) if role in column.role]

    def add_to(self, graph: DetectorGraph, row: str) -> str:
        """The tensor of every signal's columns."""
        centred = graph.op("Sub", row, self.mean)
        tensors = {ROW: (centred, len(self.mean)), LOG_ODDS: (graph.log_odds, 1)}
        for signal in self.signals:
            tensors = _merged(tensors, signal.tensors(graph, centred))
        sums = _merged(*(signal.sums for signal in self.signals))

        squared, weights = _laid_out(graph, tensors, list(sums.values()))
        totals = graph.op("MatMul", graph.op("Mul", squared, squared), weights)
        logs = graph.op("Log", graph.op("Max", totals, 1e-6))
        formulas = [column.weights for column in self.columns.values()]
        terms, weights = _laid_out(graph, tensors, formulas, (logs, sums))
        return graph.affine(terms, weights, [column.bias for column in self.columns.values()])


def _merged(*tables: dict[str, _Value]) -> dict[str, _Value]:
    merged = {name: value for table in tables for name, value in table.items()}
    if len(merged) < sum(map(len, tables)):
        raise ValueError("Two signals give one name to a column, a tensor or a sum.")
    return merged


def _laid_out(
    graph: DetectorGraph,
    tensors: Tensors,
    columns: Sequence[Weights],
    logs: tuple[str, Iterable[str]] | None = None,
) -> tuple[str, Matrix]:
    """The tensors that these columns read, side by side, and the matrix to multiply them by.

    `logs` is one more tensor, with a name for each of its values.
    """
    read = {name for column in columns for name in column}
    parts = [tensor for name, (tensor, _) in tensors.items() if name in read]
    widths = {name: width for name, (_, width) in tensors.items() if name in read}
    if logs:
        parts.append(logs[0])
        widths = _merged(widths, dict.fromkeys(logs[1], 1))
    if unknown := read - set(widths):
        raise ValueError(f"No signal has a tensor or a sum called {min(unknown)!r}.")
    matrix = [
        np.concatenate([np.broadcast_to(column.get(n, 0.0), width) for n, width in widths.items()])
        for column in columns
    ]
    return graph.concat(parts), np.column_stack(matrix)
