"""Fit every signal of the table, and compute all their columns in a few matrix products."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from demur.promises.promise import Mask
from demur_calibrate.classifier.refitted import Layer
from demur_calibrate.detectors.examples import Examples, Training
from demur_calibrate.detectors.heads import Linear, Matrix, Scaler
from demur_calibrate.detectors.signals.signal import (
    CENTRED_TOP,
    HALF_LEADS,
    LOG_ODDS,
    ROW,
    Column,
    Evidence,
    Projection,
    Role,
    Signal,
    Tensors,
    Weights,
    from_class,
)
from demur_calibrate.detectors.signals.table import SIGNALS
from demur_calibrate.detectors.verdict import DetectorGraph
from demur_calibrate.folder.tensor_names import DEPTHS, PENULTIMATE
from demur_calibrate.graph.running import Session

TOP_LOGITS = 10
_FLOOR = 1e-6  # under every sum, for its logarithm
_ROOTS, _REST, _ON_ROW = "roots", "rest", "on the row"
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
        good: Mask,
        errors: Sequence[Mask],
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

    def add_to(self, graph: DetectorGraph, row: str) -> tuple[str, Linear]:
        """A tensor, and the map from it to every signal's columns."""
        centred = graph.op("Sub", row, self.mean)
        tensors = _merged({ROW: (centred, len(self.mean))}, _of_logits(graph))
        for signal in self.signals:
            tensors = _merged(tensors, signal.tensors(graph, centred))
        slots = {name: _Slot(tensor, width, 0, width) for name, (tensor, width) in tensors.items()}
        on_row, formulas = self._formulas(graph)
        projections = _merged(*(signal.projections for signal in self.signals), {_ON_ROW: on_row})
        slots = _merged(slots, _projected(graph, centred, projections))

        rest: dict[str, Weights] = {_REST: {_ROOTS: 1.0}}
        sums = _merged(rest, *(signal.sums for signal in self.signals))
        squared, weights = _laid_out(graph, slots, [*sums.values()])
        floors = _FLOOR - np.eye(1, len(sums))[0]  # the rest are all but the answer's own 1
        logs = graph.op("Log", graph.affine(graph.op("Mul", squared, squared), weights, floors))
        slots = _merged(slots, {n: _Slot(logs, len(sums), at, 1) for at, n in enumerate(sums)})
        terms, weights = _laid_out(graph, slots, formulas)
        return terms, Linear(weights, np.array([column.bias for column in self.columns.values()]))

    def _formulas(self, graph: DetectorGraph) -> tuple[Projection, list[Weights]]:
        """The columns' weights. Those on the row join the projections, so it is read only once."""
        formulas = [dict(column.weights) for column in self.columns.values()]
        on_row = [formula for formula in formulas if ROW in formula]
        axes = np.column_stack([np.broadcast_to(f.pop(ROW), len(self.mean)) for f in on_row])
        for formula, own in zip(on_row, np.eye(len(on_row)), strict=True):
            formula[_ON_ROW] = own
        for formula in formulas:
            if LOG_ODDS in formula:
                weight, lead = formula.pop(LOG_ODDS), (graph.rank(0) - graph.rank(1))[:, 0]
                formula[CENTRED_TOP] = formula.get(CENTRED_TOP, 0.0) + weight * lead
                formula[_REST] = -weight
        return Projection(axes, np.zeros((graph.classes, len(on_row)))), formulas


class _Slot(NamedTuple):
    """Where some named values lie."""

    tensor: str
    tensor_width: int
    start: int
    width: int


def _of_logits(graph: DetectorGraph) -> Tensors:
    leads, roots = graph.against_runner_up(0.5)
    averaging = np.full((graph.classes, graph.top_count), -1 / graph.classes)
    return {
        CENTRED_TOP: (graph.op("Gemm", "logits", averaging, graph.top_logits), graph.top_count),
        HALF_LEADS: (leads, graph.classes),
        _ROOTS: (roots, graph.classes),
    }


def _projected(
    graph: DetectorGraph, row: str, projections: dict[str, Projection]
) -> dict[str, _Slot]:
    axes = np.hstack([projection.axes for projection in projections.values()])
    plain = graph.op("MatMul", row, axes)
    offset = graph.minus_own_row(plain, np.hstack([p.class_means for p in projections.values()]))
    slots, start = dict[str, _Slot](), 0
    for name, projection in projections.items():
        place = axes.shape[1], start, projection.axes.shape[1]
        slots |= {name: _Slot(plain, *place), from_class(name): _Slot(offset, *place)}
        start += projection.axes.shape[1]
    return slots


def _merged(*tables: dict[str, _Value]) -> dict[str, _Value]:
    merged = {name: value for table in tables for name, value in table.items()}
    if len(merged) < sum(map(len, tables)):
        raise ValueError("Two signals give one name to a column, a tensor or a sum.")
    return merged


def _laid_out(
    graph: DetectorGraph, slots: dict[str, _Slot], columns: Sequence[Weights]
) -> tuple[str, Matrix]:
    """The tensors that these columns read, side by side, and the matrix to multiply them by."""
    read = {name for column in columns for name in column}
    if unknown := read - set(slots):
        raise ValueError(f"No signal has a tensor or a sum called {min(unknown)!r}.")
    blocks = {
        slot.tensor: np.zeros((slot.tensor_width, len(columns)))
        for name, slot in slots.items()
        if name in read
    }
    for at, column in enumerate(columns):
        for name, weights in column.items():
            tensor, _, start, width = slots[name]
            blocks[tensor][start : start + width, at] += weights
    return graph.concat([*blocks]), np.vstack([*blocks.values()])
