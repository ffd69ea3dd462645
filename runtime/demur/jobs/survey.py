"""Try a guard on every installed provider, beside the CPU's verdicts."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demur.engine import providers
from demur.errors import DemurError, first_line
from demur.format.guard_file import bare_classifier
from demur.guard import Guard, load
from demur.images.preparing import Pixels
from demur.jobs.latency import beside_bare
from demur.promises.threshold import ALWAYS_REJECTED
from demur.verdict import Verdict

_NOT_LOCAL = "AzureExecutionProvider"  # the CPU wheel lists it; it calls remote models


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


def ways(precision: str) -> Iterator[Way]:
    for provider in reversed(providers.onnx_runtime().get_available_providers()):
        if provider != _NOT_LOCAL and (provider, precision) != (providers.TENSORRT, "int8"):
            yield Way(providers.short_name(provider))
            if provider in (providers.CUDA, providers.TENSORRT):
                yield Way(providers.short_name(provider), cuda_graph=True)


def try_out(
    path: Path,
    way: Way,
    images: Sequence[Pixels],
    expected: Sequence[Verdict],
    threads: int | None,
    seconds: float,
) -> Finding:
    start = time.perf_counter()
    # A CUDA graph pads every run to the whole batch, which would be timed too.
    batch = 1 if way.cuda_graph else 8
    guard = load(
        path, way.provider, threads=threads, spin=False, max_batch=batch, cuda_graph=way.cuda_graph
    )
    load_seconds = time.perf_counter() - start
    try:
        pairs = list(zip(_verdicts(guard, images), expected, strict=True))
        bare = bare_classifier(path.read_bytes())
        times = beside_bare(guard, bare, images[0][None], threads, seconds)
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
