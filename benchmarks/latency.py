"""Latency ratios at batch 1, interleaved in one run. Use a quiet machine."""

import compileall
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import torch
from pytorch_ood.detector import MaxSoftmax
from sklearn.svm import LinearSVC

import demur
from benchmarks.support.cache import Cache
from benchmarks.support.guards import guard_for
from benchmarks.support.pixels import to_pixels
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.subjects import NAMES, Subject
from demur.format.guard_file import TENSOR, bare_classifier, read_guard
from demur.format.synthetic import synthetic_image
from demur.jobs.latency import bare_call, interleaved
from demur_calibrate.folder.tensor_names import PENULTIMATE
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import declare

QUANTISED = ("resnet18", "resnet50")
VARIANTS: dict[str, dict[str, Any]] = {
    "looks": {"looks": 2},
    "int8": {"precision": "int8"},
    "int8-looks": {"precision": "int8", "looks": 2},
}
FRAMES = 100_000
HEADER = [
    "Model",
    "Threads",
    "Bare, ms",
    "Guard / bare",
    "Guard / network alone",
    "Two looks / bare",
    "`int8` guard / bare",
    "`int8`, two looks / bare",
    "Two sessions / bare",
    "pytorch-ood / guard",
    "pytorch-ood / `int8` guard",
    "Added to the file",
    "Processor",
]
_START = """
import time
start = time.perf_counter()
import numpy
{}
print(time.perf_counter() - start)
"""
_GROWTH = """
import demur, numpy, psutil
guard = demur.load({path!r}, threads=1)
frames = numpy.random.randint(0, 256, (50, 48, 64, 3), "uint8")
for count in range(1, {frames} + 1):
    guard.predict(frames[count % 50])
    if count in (1000, {frames}):
        print(psutil.Process().memory_info().rss / 2**20)
"""


def _python(code: str) -> list[float]:
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return [float(line) for line in done.stdout.split()]


def _two_sessions(
    model: onnx.ModelProto, guard: demur.Guard, pixels: np.ndarray, threads: int
) -> Callable[[], object]:
    """The paper's detector the usual way: classifier in ONNX Runtime, SVM in scikit-learn."""
    outputs = [declare(name, ["N", name]) for name in ("logits", PENULTIMATE)]
    tapped = editing.cut(model, outputs)
    classify = bare_call(tapped.SerializeToString(), guard, pixels, threads)

    def features() -> np.ndarray:
        logits, hidden = cast(list[np.ndarray], classify())
        softmax = np.exp(logits - logits.max())
        return np.hstack([hidden, np.sort(softmax / softmax.sum())])

    # Its time does not depend on what it was fitted on.
    svm = LinearSVC().fit(np.vstack([features(), -features()]), [0, 1])
    return lambda: svm.decision_function(features())


def ratios(
    subject: Subject, cache: Cache, threads: int, seconds: float, variants: Sequence[str]
) -> list[object]:
    path = guard_for(subject, cache)
    guard, model = demur.load(path, "cpu", threads=threads, spin=False), onnx.load(path)
    pixels = synthetic_image(0, guard.card.preparation)[None]
    bare = bare_classifier(path.read_bytes())
    from_tensor = [declare(TENSOR, ["N", *guard.card.tensor.shape])]
    tensor_only = editing.cut(model, [declare("logits", ["N", "K"])], from_tensor)
    peer, tensor = MaxSoftmax(subject.model), to_pixels(pixels)
    calls: dict[str, Callable[[], object]] = {
        "bare": bare_call(bare, guard, pixels, threads),
        "tensor": bare_call(tensor_only.SerializeToString(), guard, pixels, threads),
        "guard": lambda: guard.predict(pixels[0]),
        "two": _two_sessions(model, guard, pixels, threads),
        "peer": torch.inference_mode()(lambda: peer(tensor)),
    }
    for variant in variants:
        file = guard_for(subject, cache, **VARIANTS[variant])
        other = demur.load(file, "cpu", threads=threads, spin=False)
        calls[variant] = partial(other.predict, pixels[0])
    times = interleaved(calls, seconds)

    def ratio(over: str, under: str) -> float | str:
        return float(np.median(times[over] / times[under])) if {over, under} <= set(times) else ""

    pairs = (
        ("guard", "bare"),
        ("guard", "tensor"),
        *((variant, "bare") for variant in VARIANTS),
        ("two", "bare"),
        ("peer", "guard"),
        ("peer", "int8"),
    )
    added = f"{path.stat().st_size / len(bare) - 1:.1%}"
    return [
        subject.title,
        threads,
        f"{np.median(times['bare']):.3g}",
        *(ratio(*pair) for pair in pairs),
        added,
        processor(),
    ]


def start_up(path: Path, repeats: int) -> list[float]:
    """Seconds from the first import to the first answer: demur with and without its self-test,
    and plain ONNX Runtime."""
    compileall.compile_dir(Path(demur.__file__).parent, quiet=1)  # as an install does
    bare = path.with_suffix(".bare")
    bare.write_bytes(bare_classifier(path.read_bytes()))
    image = f"numpy.zeros({read_guard(path)[1].preparation.shape}, 'uint8')"
    scripts = (
        f"import demur; demur.load({str(path)!r}).predict({image})",
        f"import demur; demur.load({str(path)!r}, self_test=False).predict({image})",
        f"import onnxruntime; session = onnxruntime.InferenceSession({str(bare)!r}); "
        f"session.run(None, {{'image': {image}[None]}})",
    )
    rounds = [[_python(_START.format(script))[0] for script in scripts] for _ in range(repeats)]
    bare.unlink()
    return [float(seconds) for seconds in np.median(rounds, 0)]


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    options.add_argument("--threads", type=int, default=1)
    options.add_argument("--seconds", type=float, default=30, help="for each model")
    options.add_argument("--variants", nargs="*", choices=VARIANTS, default=[*VARIANTS])
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    torch.set_num_threads(arguments.threads)
    for name in arguments.models:
        subject = Subject.named(name, run)
        variants = [v for v in arguments.variants if name in QUANTISED or "int8" not in v]
        row = ratios(
            subject, run.cache, arguments.threads, run.size(arguments.seconds, 0), variants
        )
        run.report("latency", HEADER, [row], keys=2)
        path = guard_for(subject, run.cache)
        if name == "resnet18":
            seconds = [f"{value:.2f} s" for value in start_up(path, run.size(9, 1))]
            header = ["Model", "Guard", "Without the self-test", "Bare ONNX Runtime", "Processor"]
            run.report("start-up", header, [[subject.title, *seconds, processor()]])
        if name == "resnet20":
            sizes = _python(_GROWTH.format(path=str(path), frames=run.size(FRAMES, 1001)))
            header = ["Model", "After 1,000 frames", f"After {FRAMES:,}", "Processor"]
            run.report(
                "memory",
                header,
                [[subject.title, *(f"{size:.1f} MB" for size in sizes), processor()]],
            )


if __name__ == "__main__":
    main()
