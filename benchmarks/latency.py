"""Latency ratios at batch 1, interleaved in one run. Use a quiet machine."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnxruntime
import torch
from pytorch_ood.detector import MaxSoftmax
from sklearn.svm import LinearSVC

import demur
from benchmarks.support.cache import Cache
from benchmarks.support.engines import engine_layers
from benchmarks.support.guards import guard_for
from benchmarks.support.pixels import to_pixels
from benchmarks.support.processes import python
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.subjects import NAMES, Subject
from demur.format.guard_file import bare_classifier, read_guard
from demur.jobs.latency import bare_call, interleaved
from demur.self_test import synthetic_image
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import declare
from demur_calibrate.tensor_names import PENULTIMATE

VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "looks": ("`--looks 2`", {"looks": 2}),
    "int8": ("`int8`", {"precision": "int8"}),
    # Attacks would treble the calibration's time, and add only a few columns to the detector.
    "int8-looks": (
        "`int8`, `--looks 2`",
        {"precision": "int8", "looks": 2, "skip": ["adversarial"]},
    ),
}
FRAMES = 100_000
HEADER = [
    "Model",
    "Bare, ms",
    "Guard / bare",
    "Two sessions / bare",
    "pytorch-ood / guard",
    "Nodes added",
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


def _numbers(cache: Cache, code: str) -> list[float]:
    return [float(line) for line in python(cache.folder, "-c", code).split()]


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


class Timed:
    """One model's default guard and its bare classifier. Calls are timed in pairs: with more, each
    network would push the others out of the processor's cache, as nothing does in use."""

    def __init__(self, subject: Subject, cache: Cache, threads: int, seconds: float) -> None:
        self._subject, self._cache, self._threads, self._seconds = subject, cache, threads, seconds
        self.path = guard_for(subject, cache)
        self._guard = demur.load(self.path, "cpu", threads=threads, spin=False)
        self._pixels = synthetic_image(0, self._guard.card.preparation)[None]
        self._file = bare_classifier(self.path.read_bytes())
        self._bare = bare_call(self._file, self._guard, self._pixels, threads)

    def _ratio(
        self, over: Callable[[], object], under: Callable[[], object]
    ) -> tuple[float, float]:
        """With the milliseconds of `under`."""
        times = interleaved({"over": over, "under": under}, self._seconds)
        return float(np.median(times["over"] / times["under"])), float(np.median(times["under"]))

    def row(self) -> list[object]:
        guarded = partial(self._guard.predict, self._pixels[0])
        two = _two_sessions(onnx.load(self.path), self._guard, self._pixels, self._threads)
        peer = torch.inference_mode()(
            partial(MaxSoftmax(self._subject.model), to_pixels(self._pixels))
        )
        ratio, milliseconds = self._ratio(guarded, self._bare)
        return [
            self._subject.title,
            f"{milliseconds:.3g}",
            *(
                f"{r:.2f}"
                for r in (ratio, self._ratio(two, self._bare)[0], self._ratio(peer, guarded)[0])
            ),
            _nodes(self.path.read_bytes()) - _nodes(self._file),
            f"{self.path.stat().st_size / len(self._file) - 1:.0%}",
            processor(),
        ]

    def variant_row(self, variant: str) -> list[object]:
        title, options = VARIANTS[variant]
        file = guard_for(self._subject, self._cache, **options)
        guard = demur.load(file, "cpu", threads=self._threads, spin=False)
        ratio = self._ratio(partial(guard.predict, self._pixels[0]), self._bare)[0]
        return [self._subject.title, title, f"{ratio:.2f}", processor()]


def _nodes(content: bytes) -> int:
    """After ONNX Runtime's optimiser."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = f"{folder}/graph.onnx", 3
        onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        return len(onnx.load(options.optimized_model_filepath).graph.node)


def start_up(path: Path, cache: Cache, repeats: int) -> list[float]:
    """Seconds from the first import to the first answer: demur with and without its self-test,
    and plain ONNX Runtime."""
    bare = path.with_suffix(".bare")
    bare.write_bytes(bare_classifier(path.read_bytes()))
    image = f"numpy.zeros({read_guard(path)[1].preparation.shape}, 'uint8')"
    scripts = (
        f"import demur; demur.load({str(path)!r}).predict({image})",
        f"import demur; demur.load({str(path)!r}, self_test=False).predict({image})",
        f"import onnxruntime; session = onnxruntime.InferenceSession({str(bare)!r}); "
        f"session.run(None, {{'image': {image}[None]}})",
    )
    rounds = [
        [_numbers(cache, _START.format(script))[0] for script in scripts] for _ in range(repeats)
    ]
    bare.unlink()
    return [float(seconds) for seconds in np.median(rounds, 0)]


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    options.add_argument("--threads", type=int, default=1)
    options.add_argument("--seconds", type=float, default=10, help="for each ratio")
    options.add_argument("--variants", nargs="*", choices=VARIANTS, default=[*VARIANTS])
    options.add_argument("--tensorrt", type=Path, help="a Python that has tensorrt-rtx")
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    torch.set_num_threads(arguments.threads)
    for name in arguments.models:
        subject = Subject.named(name, run)
        timed = Timed(subject, run.cache, arguments.threads, run.size(arguments.seconds, 0))
        run.report("latency", HEADER, [timed.row()])
        for variant in arguments.variants:
            header = ["Model", "Guard", "Guard / bare float32", "Processor"]
            run.report("latency-variants", header, [timed.variant_row(variant)], keys=2)
        path = timed.path
        if arguments.tensorrt:
            files = bare_classifier(path.read_bytes()), path.read_bytes()
            row = [subject.title, *(engine_layers(arguments.tensorrt, one) for one in files)]
            run.report("engine-layers", ["Model", "Bare", "Guard"], [row])
        if name in ("mobilenet-small", "resnet18"):
            seconds = [f"{value:.2f} s" for value in start_up(path, run.cache, run.size(9, 1))]
            header = ["Model", "Guard", "Without the self-test", "Bare ONNX Runtime", "Processor"]
            run.report("start-up", header, [[subject.title, *seconds, processor()]])
        if name == "resnet20":
            sizes = _numbers(
                run.cache, _GROWTH.format(path=str(path), frames=run.size(FRAMES, 1001))
            )
            header = ["Model", "After 1,000 frames", f"After {FRAMES:,}", "Processor"]
            run.report(
                "memory",
                header,
                [[subject.title, *(f"{size:.1f} MB" for size in sizes), processor()]],
            )


if __name__ == "__main__":
    main()
