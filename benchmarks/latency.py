"""Latency ratios at batch 1, interleaved in one run. Use a quiet machine."""

import compileall
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from pytorch_ood.detector import MaxSoftmax
from sklearn.svm import LinearSVC

import demur
from benchmarks.support.run import parser, print_table
from benchmarks.support.scoring import guard_for
from benchmarks.support.subjects import NAMES, Subject, to_pixels
from demur.format.guard_file import bare_classifier
from demur.format.synthetic import synthetic_image
from demur.jobs.latency import bare_call, interleaved
from demur.jobs.machine import hardware
from demur_calibrate.folder.tensor_names import PENULTIMATE, TENSOR
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import declare

QUANTISED = ("resnet18", "resnet50")
FRAMES = 100_000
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
    model: onnx.ModelProto, guard: demur.Guard, pixels: np.ndarray
) -> Callable[[], object]:
    """The paper's detector the usual way: classifier in ONNX Runtime, SVM in scikit-learn."""
    outputs = [declare(name, ["N", name]) for name in ("logits", PENULTIMATE)]
    tapped = editing.cut(model, outputs)
    classify = bare_call(tapped.SerializeToString(), guard, pixels)

    def features() -> np.ndarray:
        logits, hidden = classify()
        softmax = np.exp(logits - logits.max())
        return np.hstack([hidden, np.sort(softmax / softmax.sum())])

    # Its time does not depend on what it was fitted on.
    svm = LinearSVC().fit(np.vstack([features(), -features()]), [0, 1])
    return lambda: svm.decision_function(features())


def ratios(
    subject: Subject, cache: Path, threads: int, seconds: float, with_int8: bool
) -> list[object]:
    path = guard_for(subject, cache, "bank")
    guard, model = demur.load(path, "cpu", threads=threads, spin=False), onnx.load(path)
    pixels = synthetic_image(0, guard.card.preparation)[None]
    bare = bare_classifier(path.read_bytes())
    from_tensor = [declare(TENSOR, ["N", *guard.card.tensor.shape])]
    tensor_only = editing.cut(model, [declare("logits", ["N", "K"])], from_tensor)
    peer, tensor = MaxSoftmax(subject.model), to_pixels(pixels)
    calls = {
        "bare": bare_call(bare, guard, pixels),
        "tensor": bare_call(tensor_only.SerializeToString(), guard, pixels),
        "guard": lambda: guard.predict(pixels[0]),
        "two": _two_sessions(model, guard, pixels),
        "peer": torch.inference_mode()(lambda: peer(tensor)),
    }
    if with_int8 and subject.name in QUANTISED:
        quantised = guard_for(subject, cache, "int8", precision="int8")
        int8 = demur.load(quantised, "cpu", threads=threads, spin=False)
        calls["int8"] = lambda: int8.predict(pixels[0])
    times = interleaved(calls, seconds)

    def ratio(over: str, under: str) -> float | str:
        return float(np.median(times[over] / times[under])) if {over, under} <= set(times) else "-"

    pairs = (
        ("guard", "bare"),
        ("guard", "tensor"),
        ("int8", "bare"),
        ("two", "bare"),
        ("peer", "guard"),
        ("peer", "int8"),
    )
    added = f"{path.stat().st_size / len(bare) - 1:.1%}"
    return [
        subject.name,
        f"{np.median(times['bare']):.2f}",
        *(ratio(*pair) for pair in pairs),
        added,
    ]


def start_up(path: Path) -> list[float]:
    """Seconds from the first import to the first answer: demur with and without its self-test,
    and plain ONNX Runtime."""
    compileall.compile_dir(Path(demur.__file__).parent, quiet=1)  # as an install does
    bare = path.with_suffix(".bare")
    bare.write_bytes(bare_classifier(path.read_bytes()))
    image = "numpy.zeros((224, 224, 3), 'uint8')"
    scripts = (
        f"import demur; demur.load({str(path)!r}).predict({image})",
        f"import demur; demur.load({str(path)!r}, self_test=False).predict({image})",
        f"import onnxruntime; session = onnxruntime.InferenceSession({str(bare)!r}); "
        f"session.run(None, {{'image': {image}[None]}})",
    )
    rounds = [[_python(_START.format(script))[0] for script in scripts] for _ in range(9)]
    bare.unlink()
    return np.median(rounds, 0).tolist()


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    options.add_argument("--threads", type=int, default=1)
    options.add_argument("--seconds", type=float, default=30, help="for each model")
    options.add_argument("--no-int8", action="store_true", help="saves a calibration a model")
    arguments = options.parse_args()
    torch.set_num_threads(arguments.threads)
    subjects = {name: Subject(name, arguments.data) for name in arguments.models}
    rows = [
        ratios(s, arguments.cache, arguments.threads, arguments.seconds, not arguments.no_int8)
        for s in subjects.values()
    ]
    header = [
        "Model",
        "Bare, ms",
        "Guard / bare",
        "Guard / bare without normalising",
        "INT8 guard / bare",
    ]
    header += [
        "Two sessions / bare",
        "pytorch-ood / guard",
        "pytorch-ood / INT8 guard",
        "Added size",
    ]
    print_table(f"{hardware('cpu')}; {arguments.threads} thread(s)", header, rows)
    if "resnet18" in subjects:
        seconds = start_up(guard_for(subjects["resnet18"], arguments.cache, "bank"))
        ways = ["Guard", "Without the self-test", "Bare ONNX Runtime"]
        print_table("Seconds to ResNet-18's first verdict", ways, [seconds])
    if "resnet20" in subjects:
        path = guard_for(subjects["resnet20"], arguments.cache, "bank")
        early, late = _python(_GROWTH.format(path=str(path), frames=FRAMES))
        print(f"Resident memory: {early:.1f} MB after 1,000 frames, {late:.1f} MB after {FRAMES:,}")


if __name__ == "__main__":
    main()
