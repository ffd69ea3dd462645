"""The classifier in float16 or INT8, and what that costs and saves."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from demur.engine.providers import CPU
from demur.engine.sessions import open_session
from demur.engine.settings import SessionSettings
from demur.errors import DemurError
from demur.format.card import Precision
from demur.format.guard_file import INPUT
from demur.images.preparing import Pixels
from demur.jobs.latency import interleaved
from demur_calibrate.activations.harvest import Harvests
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.classifier.precision.converting import convert
from demur_calibrate.classifier.precision.sparing import quantise
from demur_calibrate.figures.metrics import is_clear
from demur_calibrate.graph import editing
from demur_calibrate.tensor_names import UNCERTAINTY

MOST_LOST = 0.02  # of top-1 accuracy
_RANGE_IMAGES = 256
_TIMING_SECONDS = 1


def at_precision(
    graph: Lowered, precision: Precision, harvests: Harvests, fitted: Indices, progress: bool
) -> tuple[Lowered, list[str]]:
    """The converted graph, and notes. The first of the `fitted` entries set INT8's ranges."""
    if precision in ("fp32", graph.precision):
        return graph, []
    ranging, notes = fitted[:_RANGE_IMAGES], []
    if precision == "fp16":
        model = convert(graph.model, precision, ())
    else:
        pixels = harvests.images.batch(ranging)
        found = quantise(graph.model, precision, pixels, graph.session_batch, progress)
        model = found.model
        if found.spared:
            notes.append(
                f"{found.spared} of {found.layers} layers stay in float, since INT8 hurts them."
            )
    converted = replace(graph, model=model, precision=precision)
    notes.append(_accuracy_note(graph, converted, harvests, ranging))
    if precision != "fp16" and progress:
        _tell_speed(graph, converted, harvests.images.batch(ranging[:1]))
    return converted, notes


def _accuracy_note(graph: Lowered, converted: Lowered, harvests: Harvests, ranging: Indices) -> str:
    """Both accuracies, in a sentence. It stops the run where converting clearly costs too much."""
    images, precision = harvests.images, converted.precision
    rows = np.setdiff1d(images.with_class, ranging)
    before = harvests.of(graph).answers[rows] == images.labels[rows]
    after = harvests.of(converted).answers[rows] == images.labels[rows]
    note = (
        f"Top-1 accuracy is {after.mean():.1%} in {precision} and {before.mean():.1%} in fp32, "
        f"on {len(rows):,} images that set no range."
    )
    losses = 1.0 * before - after
    if losses.mean() > MOST_LOST and is_clear(losses, images.groups[rows]):
        cause, fix = ("Float16", "fp32") if precision == "fp16" else ("INT8", "fp32 or fp16")
        raise DemurError(f"{cause} costs this model too much. {note} Use --precision {fix}.")
    return note


def _tell_speed(in_float: Lowered, quantised: Lowered, image: Pixels) -> None:
    """It is printed and not kept as a note, since one seed must give one file."""
    calls = {}
    for name, graph in (("float", in_float), ("int8", quantised)):
        taps = [onnx.ValueInfoProto(name=tap) for tap in graph.widths if tap != UNCERTAINTY]
        content = editing.cut(graph.model, taps).SerializeToString()
        session = open_session(content, CPU, SessionSettings(INPUT, (), threads=1))
        calls[name] = partial(session.run, None, {INPUT: image})
    times = interleaved(calls, _TIMING_SECONDS)
    ratio = float(np.median(times["int8"] / times["float"]))
    verdict = "faster" if ratio < 1 else "slower"
    print(
        f"On one thread of this processor, {quantised.precision} is {verdict}: it takes "
        f"{ratio:.2f} times as long as fp32. `demur bench` times it on your device.",
        file=sys.stderr,
    )
