"""Try a guard on every installed provider, beside the CPU's verdicts."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from demur.engine import providers
from demur.errors import DemurError, first_line
from demur.format.guard_file import bare_classifier
from demur.guard import Guard
from demur.images.preparing import Pixels
from demur.jobs.latency import beside_bare
from demur.loading import load
from demur.promises.threshold import ALWAYS_REJECTED
from demur.verdict import Verdict

_MAY_DIFFER = 0.01  # an image at the threshold can fall either way
COLUMNS = (
    "Provider",
    "Self-test",
    "Same label",
    "Same decision",
    "Largest score difference",
    "Left to the CPU",
    "p50 ms",
    "p99 ms",
    "Guard / bare",
    "Load, s",
)


@dataclass(frozen=True)
class Way:
    provider: str
    cuda_graph: bool = False

    def __str__(self) -> str:
        return f"{self.provider}, CUDA graph" if self.cuda_graph else self.provider


@dataclass(frozen=True)
class Finding:
    same_labels: int
    same_decisions: int
    score_difference: float  # the largest
    cpu_nodes: list[str] | None
    median_ms: float
    slow_ms: float  # the 99th percentile
    ratio: float  # to the bare classifier
    load_seconds: float


@dataclass(frozen=True)
class Row:
    way: Way
    cells: list[str]  # under COLUMNS; none if it was skipped
    remark: str = ""  # why it was skipped, or what is wrong

    @property
    def is_faulty(self) -> bool:
        return bool(self.cells and self.remark)

    @property
    def summary(self) -> str:
        return f"{self.way}{'' if self.cells else ' was skipped'}: {self.remark}"


def survey(
    path: Path,
    precision: str,
    images: Sequence[Pixels],
    expected: Sequence[Verdict],
    threads: int | None,
    seconds: float,
) -> Iterator[Row]:
    """A row for each provider, and for NVIDIA's another with a CUDA graph."""

    def row_of(way: Way) -> Row:
        try:
            return _row(way, _try_out(path, way, images, expected, threads, seconds), len(images))
        except providers.NotInstalledError as error:
            return Row(way, [], str(error))
        except DemurError as error:
            return Row(way, [str(way), "failed", *[""] * (len(COLUMNS) - 2)], str(error))

    for provider in providers.installed():
        way, refusal = Way(providers.short_name(provider)), providers.why_unfit(provider, precision)
        yield (row := Row(way, [], refusal) if refusal else row_of(way))
        if provider in providers.NVIDIA and row.cells:
            yield row_of(replace(way, cuda_graph=True))


def _row(way: Way, found: Finding, count: int) -> Row:
    cells = [str(way), "passed", *_cells(found, count)]
    if min(found.same_labels, found.same_decisions) >= (1 - _MAY_DIFFER) * count:
        return Row(way, cells)
    advice = "Run `demur verify` on it, and `demur retune` if the promise fails."
    return Row(way, cells, f"over {_MAY_DIFFER:.0%} of its verdicts differ. {advice}")


def _cells(found: Finding, count: int) -> list[str]:
    operators = Counter(node.split()[0] for node in found.cpu_nodes or [])
    left = ", ".join(f"{times} {operator}" for operator, times in operators.items()) or "none"
    return [
        f"{found.same_labels} of {count}",
        f"{found.same_decisions} of {count}",
        f"{found.score_difference:.1g}",
        "unknown" if found.cpu_nodes is None else left,
        *(f"{value:.3f}" for value in (found.median_ms, found.slow_ms, found.ratio)),
        f"{found.load_seconds:.1f}",
    ]


def markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _try_out(
    path: Path,
    way: Way,
    images: Sequence[Pixels],
    expected: Sequence[Verdict],
    threads: int | None,
    seconds: float,
) -> Finding:
    start = time.perf_counter()
    guard = load(path, way.provider, threads=threads, spin=False, cuda_graph=way.cuda_graph)
    load_seconds = time.perf_counter() - start
    try:
        pairs = list(zip(_verdicts(guard, images), expected, strict=True))
        bare = bare_classifier(path.read_bytes())
        times = beside_bare(guard, bare, images[0][None], threads, seconds, way.cuda_graph)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise DemurError(f"It loaded, but a run failed ({first_line(error)}).") from error
    # Dead frames score in the millions, where float32 is coarse; their decision is what counts.
    differences = [abs(a.score - b.score) for a, b in pairs if b.score < ALWAYS_REJECTED / 2]
    return Finding(
        sum(a.index == b.index for a, b in pairs),
        sum(a.rejected == b.rejected for a, b in pairs),
        float(np.max(differences, initial=0)),
        guard.cpu_nodes,
        float(np.median(times["guard"])),
        float(np.percentile(times["guard"], 99)),
        float(np.median(times["guard"] / times["bare"])),
        load_seconds,
    )


def _verdicts(guard: Guard, images: Sequence[Pixels]) -> list[Verdict]:
    """Half singly and half in batches, since a provider takes another path for each."""
    half = len(images) // 2
    return [*map(guard.predict, images[:half]), *guard.predict_batch(images[half:])]
