"""From a guard file to a guard that has started on a provider, and passed its self-test."""

import contextlib
import logging
import os
import shutil
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from demur.arguments import coerce_arguments
from demur.engine import providers
from demur.engine.running import Engine, start_engine
from demur.engine.settings import DEFAULT_STREAM, SessionSettings, engine_folder
from demur.errors import DemurError, first_line
from demur.format.card import Card, OperatingPoint
from demur.format.guard_file import VERDICT_OUTPUTS, read_guard, with_threshold
from demur.format.packing import PACKED, unpacked, with_one_output
from demur.guard import Guard
from demur.promises.promise import Promise
from demur.self_test import run_self_test, synthetic_image

_log = logging.getLogger("demur")


@coerce_arguments
def load(
    path: str | os.PathLike[str],
    provider: str = "auto",
    *,
    false_reject: float | None = None,
    max_error: float | None = None,
    threads: int | None = None,
    spin: bool = True,
    max_batch: int = 8,
    gpu: int = 0,
    stream: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cuda_graph: bool = False,
    self_test: bool = True,
) -> Guard:
    """Load a guard file, warm it up and check its numbers. docs/runtime.md has the options.

    `auto` takes TensorRT, then CUDA, then the CPU, and warns of each installed one that failed.
    A provider given by name is used, or `DemurError` says why not.
    """
    if max_batch < 1 or (threads is not None and threads < 1):
        raise DemurError(f"max_batch ({max_batch}) and threads ({threads}) must be 1 or more.")
    if min(gpu, stream or 0) < 0:
        raise DemurError(f"gpu ({gpu}) and stream ({stream}) must be 0 or more.")
    if cuda_graph and stream in (0, DEFAULT_STREAM):
        raise DemurError("CUDA cannot capture a graph on its default stream. Leave `stream` out.")
    file, asked = Path(path).absolute(), Promise.asked(false_reject, max_error)
    content, card = read_guard(Path(path))
    point = card.operating_point(asked)

    def at_the_point(content: bytes) -> bytes:
        return content if asked is None else with_threshold(content, point.threshold)

    def reread() -> bytes:
        content, again = read_guard(file)
        if again != card:
            raise DemurError(f"{path} changed before this process was forked. Load it again here.")
        return at_the_point(content)

    settings = replace(
        SessionSettings.for_guard(card, max_batch),
        threads=threads,
        spin=spin,
        gpu=gpu,
        stream=DEFAULT_STREAM if stream == 0 else stream,
        cuda_graph=cuda_graph,
        cache_dir=None if cache_dir is None else Path(cache_dir),
    )

    guard = start_guard(at_the_point(content), card, point, settings, provider, self_test, reread)
    _log.info("Loaded %s on the %s provider.", path, guard.provider)
    return guard


def start_guard(
    content: bytes,
    card: Card,
    point: OperatingPoint,
    settings: SessionSettings,
    provider: str,
    self_test: bool,
    reread: Callable[[], bytes],
) -> Guard:
    def start(name: str) -> Guard:
        if refusal := providers.why_unfit(name, card.precision):
            raise DemurError(refusal)
        packs = name in providers.GPUS
        graph = with_one_output(content) if packs else content

        def attempt() -> Guard:
            engine = (
                _unpacking(start_engine(graph, [PACKED], name, settings))
                if packs
                else start_engine(graph, VERDICT_OUTPUTS, name, settings)
            )
            guard = Guard(engine, card, settings, point, reread)
            _warm_up(guard, self_test, takes_batches=settings.max_batch > 1)
            return guard

        if name == providers.TENSORRT:
            return _rebuilding_once(attempt, engine_folder(graph, settings))
        return attempt()

    *preferred, last = providers.candidates(provider)
    if provider == "auto" and not preferred and (conflict := providers.wheel_conflict()):
        warnings.warn(f"No GPU provider is available. {conflict}", RuntimeWarning, stacklevel=4)
    for name in preferred:
        try:
            return start(name)
        except providers.NotInstalledError as error:
            _log.info("%s", error)
        except DemurError as error:
            warnings.warn(f"{error} Trying the next provider.", RuntimeWarning, stacklevel=4)
    return start(last)


def _unpacking(engine: Engine) -> Engine:
    return replace(engine, run=lambda batch: unpacked(*engine.run(batch)))


def _rebuilding_once(attempt: Callable[[], Guard], engines: Path) -> Guard:
    """A cached engine may be cut short, or be for another GPU or driver."""
    if any(engines.glob("*/*")):
        with contextlib.suppress(DemurError):
            return attempt()
        shutil.rmtree(engines, ignore_errors=True)
    return attempt()


def _warm_up(guard: Guard, self_test: bool, takes_batches: bool) -> None:
    """First runs build engines, plan convolutions and capture graphs. No frame should wait."""
    try:
        if self_test:
            run_self_test(guard, takes_batches)
        elif guard.provider != "cpu":
            image = synthetic_image(0, guard.card.preparation)
            guard.predict(image)
            if takes_batches:
                guard.predict_batch([image, image])
    except DemurError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise DemurError(
            f"The {guard.provider} provider cannot run this guard ({first_line(error)}). "
            "Use another provider, or export the guard again."
        ) from error
