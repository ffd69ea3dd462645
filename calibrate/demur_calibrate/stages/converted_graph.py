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
from demur.format.guard_file import INPUT
from demur.jobs.latency import interleaved
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.classifier.precision.converting import convert
from demur_calibrate.classifier.precision.sparing import quantise
from demur_calibrate.detectors.second_opinion import is_clear
from demur_calibrate.folder.tensor_names import UNCERTAINTY
from demur_calibrate.graph import editing
from demur_calibrate.stages.parts import Dealt

MOST_LOST = 0.02  # of top-1 accuracy
_RANGE_IMAGES = 256
_TIMING_SECONDS = 1


def converted(job: Dealt) -> tuple[Lowered, list[str]]:
    lowered, precision = job.lowered, job.precision
    if precision == "fp16":
        return replace(
            lowered, model=convert(lowered.model, precision, ()), precision=precision
        ), []
    images = job.images.batch(_ranging(job))
    found = quantise(lowered.model, precision, images, lowered.session_batch, job.progress)
    note = f"{found.spared} of {found.layers} layers stay in float, since INT8 hurts them."
    return replace(lowered, model=found.model, precision=precision), [note] * bool(found.spared)


def accuracy_note(job: Dealt, originals: Indices, answers: Indices) -> str:
    """It stops the run where converting has clearly cost too much."""
    images = job.images
    rows = np.setdiff1d(images.with_class, _ranging(job))
    before, after = (found[rows] == images.labels[rows] for found in (originals, answers))
    note = (
        f"Top-1 accuracy is {after.mean():.1%} in {job.precision} and {before.mean():.1%} in fp32, "
        f"on {len(rows):,} images that set no range."
    )
    if before.mean() - after.mean() > MOST_LOST and is_clear(
        1.0 * before - after, images.groups[rows]
    ):
        cause, fix = ("Float16", "fp32") if job.precision == "fp16" else ("INT8", "fp32 or fp16")
        raise DemurError(f"{cause} costs this model too much. {note} Use --precision {fix}.")
    return note


def tell_speed(job: Dealt, quantised: Lowered) -> None:
    """It is no note, since one seed must give one file."""
    feed, calls = {INPUT: job.images.batch(_ranging(job)[:1])}, {}
    for name, graph in (("float", job.lowered), ("int8", quantised)):
        taps = [onnx.ValueInfoProto(name=tap) for tap in graph.widths if tap != UNCERTAINTY]
        content = editing.cut(graph.model, taps).SerializeToString()
        session = open_session(content, CPU, SessionSettings(INPUT, (), threads=1))
        calls[name] = partial(session.run, None, feed)
    times = interleaved(calls, _TIMING_SECONDS)
    ratio = float(np.median(times["int8"] / times["float"]))
    verdict = "faster" if ratio < 1 else "slower"
    print(
        f"On one thread of this processor, {job.precision} is {verdict}: it takes "
        f"{ratio:.2f} times as long as fp32. `demur bench` times it on your device.",
        file=sys.stderr,
    )


def _ranging(job: Dealt) -> Indices:
    return job.planner.split.always_fitted()[:_RANGE_IMAGES]
