"""A model that is ready to run on one provider."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.engine.cuda import Batch, GraphRunner, StreamRunner
from demur.engine.providers import CUDA, NVIDIA
from demur.engine.sessions import nodes_on_cpu, open_session
from demur.engine.settings import SessionSettings

Run = Callable[[Batch], list[NDArray[Any]]]  # gives arrays that later runs never touch


@dataclass(frozen=True)
class Engine:
    provider: str
    cpu_nodes: list[str] | None
    run: Run  # of 1 to `max_batch` images
    pads: bool = False  # whether it fills a batch of several up to `max_batch`, on the host


def start_engine(
    content: bytes, outputs: list[str], provider: str, settings: SessionSettings
) -> Engine:
    """The model on this provider, ready to give these outputs for a batch.

    cuDNN plans every convolution anew when the batch size changes, and a CUDA graph has one size.
    So there, one session takes single images, and another takes whole batches.
    """
    if not (provider == CUDA or (provider in NVIDIA and settings.cuda_graph)):
        return _of_one_session(content, outputs, provider, settings)
    most = settings.max_batch
    by_size = {
        size: _of_one_session(content, outputs, provider, replace(settings, only_batch=size))
        for size in sorted({1, most})
    }

    def run(batch: Batch) -> list[NDArray[Any]]:
        count, *sides = batch.shape
        if count in by_size:
            return by_size[count].run(batch)
        padded = np.resize(np.asarray(batch), (most, *sides))
        return [output[:count] for output in by_size[most].run(padded)]

    return Engine(provider, by_size[most].cpu_nodes, run, pads=True)


def _of_one_session(
    content: bytes, outputs: list[str], provider: str, settings: SessionSettings
) -> Engine:
    session, name = open_session(content, provider, settings), settings.input_name
    if provider in NVIDIA:
        runner = GraphRunner if settings.cuda_graph else StreamRunner
        return Engine(provider, nodes_on_cpu(session), runner(session, outputs, settings))
    return Engine(
        provider, nodes_on_cpu(session), lambda batch: session.run(outputs, {name: batch})
    )
