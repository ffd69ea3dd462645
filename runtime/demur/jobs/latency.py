"""Time a guard beside the bare classifier, interleaved so that both meet the same machine."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.engine import providers
from demur.engine.running import start_engine
from demur.engine.sessions import open_session
from demur.engine.settings import SessionSettings
from demur.errors import DemurError
from demur.format.card import Card
from demur.format.guard_file import bare_classifier
from demur.guard import Guard
from demur.images.preparing import Pixels
from demur.jobs.machine import hardware, peak_megabytes
from demur.loading import load
from demur.self_test import synthetic_image


def interleaved(
    calls: Mapping[str, Callable[[], object]], seconds: float, warm_up: int = 5
) -> dict[str, NDArray[np.float64]]:
    """Milliseconds of each call, round by round, in an order shuffled anew each round."""
    names, order = list(calls), np.random.default_rng(0)
    for name in names * warm_up:
        calls[name]()
    times: dict[str, list[float]] = {name: [] for name in names}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times[names[0]]) < 20:
        for position in order.permutation(len(names)):
            call = calls[names[position]]
            start = time.perf_counter()
            call()
            times[names[position]].append(1000 * (time.perf_counter() - start))
    return {name: np.array(values) for name, values in times.items()}


def bench(
    path: Path,
    provider: str,
    batch: int,
    threads: int | None,
    against: Path | None,
    seconds: float,
    frame: tuple[int, int],
) -> dict[str, Any]:
    providers.onnx_runtime()
    start = time.perf_counter()
    # A session that spins while idle would slow the other one down.
    guard = load(path, provider, threads=threads, max_batch=batch, spin=False)
    load_seconds = time.perf_counter() - start
    card = guard.card
    if batch > 1 and card.one_at_a_time:
        raise DemurError("This guard takes one image at a time. Use --batch 1.")
    pixels = np.stack([synthetic_image(seed, card.preparation) for seed in range(batch)])
    guard.predict_batch(pixels)
    peak_memory = peak_megabytes()
    bare = against.read_bytes() if against else bare_classifier(path.read_bytes())
    times = beside_bare(guard, bare, pixels, threads, seconds)
    split = _frame_to_verdict(guard, frame, seconds / 2)
    return {
        "provider": guard.provider,
        "threads": threads,
        "hardware": hardware(guard.provider),
        "onnxruntime": providers.onnx_runtime().__version__,
        "batch": batch,
        "rounds": len(times["guard"]),
        "guard": _summary(times["guard"], batch),
        "bare": _summary(times["bare"], batch),
        "ratio": float(np.median(times["guard"] / times["bare"])),
        "frame": {"width": frame[0], "height": frame[1]},
        "preparation_ms": split["preparation"],
        "inference_ms": split["inference"],
        "frame_to_verdict_ms": split["whole"],
        "load_seconds": load_seconds,
        "peak_memory_mb": peak_memory,
    }


def beside_bare(
    guard: Guard,
    bare: bytes,
    pixels: Pixels,
    threads: int | None,
    seconds: float,
    cuda_graph: bool = False,
) -> dict[str, NDArray[np.float64]]:
    """Milliseconds of the `guard` and of the `bare` classifier, on one batch."""
    card = guard.card
    inputs: NDArray[Any] = pixels if card.input == "uint8" else card.tensor.from_pixels(pixels)

    def run_guard() -> object:
        return guard.predict(inputs[0]) if len(inputs) == 1 else guard.predict_batch(inputs)

    calls = {"guard": run_guard, "bare": bare_call(bare, guard, pixels, threads, cuda_graph)}
    return interleaved(calls, seconds)


def _frame_to_verdict(guard: Guard, size: tuple[int, int], seconds: float) -> dict[str, float]:
    """The two steps in turn, as in use: the network leaves the caches cold for the next frame."""
    frame = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    rounds: list[tuple[float, float, float]] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(rounds) < 20:
        start = time.perf_counter()
        pixels = guard.prepare(frame, bgr=True)
        prepared = time.perf_counter()
        guard.predict(pixels)
        end = time.perf_counter()
        rounds.append((prepared - start, end - prepared, end - start))
    medians = (1000 * np.median(rounds, 0)).tolist()
    return dict(zip(("preparation", "inference", "whole"), medians, strict=True))


def bare_call(
    model: bytes, guard: Guard, pixels: Pixels, threads: int | None, cuda_graph: bool = False
) -> Callable[[], object]:
    """One run of a classifier, as a guard that does not spin would run it."""
    [provider] = providers.candidates(guard.provider)
    settings = SessionSettings.for_guard(guard.card, len(pixels))
    settings = replace(settings, threads=threads, spin=False, cuda_graph=cuda_graph)
    session = open_session(model, providers.CPU, settings)
    declared, outputs = session.get_inputs(), [output.name for output in session.get_outputs()]
    inputs = _input_for(declared, guard.card, pixels)
    settings = replace(settings, input_name=declared[0].name, input_shape=inputs.shape[1:])
    run = start_engine(model, outputs, provider, settings).run
    return lambda: run(inputs)


def _input_for(declared: list[Any], card: Card, pixels: Pixels) -> NDArray[Any]:
    tensor = card.tensor.from_pixels(pixels)
    forms: dict[str, NDArray[Any]] = {
        "tensor(uint8)": pixels,
        "tensor(float)": tensor,
        "tensor(float16)": tensor.astype(np.float16),
    }
    inputs = forms.get(declared[0].type, tensor)
    fits = len(declared) == 1 and len(declared[0].shape) == inputs.ndim
    if not fits or any(
        isinstance(size, int) and size != given
        for size, given in zip(declared[0].shape, inputs.shape, strict=True)
    ):
        raise DemurError(
            f"The --against model takes {declared[0].shape}, but the guard's classifier takes "
            f"{list(inputs.shape)}. Give the same classifier, at a batch size that it allows."
        )
    return inputs


def _summary(milliseconds: NDArray[np.float64], batch: int) -> dict[str, float]:
    summary = {f"p{rank}_ms": float(np.percentile(milliseconds, rank)) for rank in (50, 95, 99)}
    summary["worst_ms"] = float(milliseconds.max())
    summary["images_per_second"] = float(1000 * batch / milliseconds.mean())
    return summary
