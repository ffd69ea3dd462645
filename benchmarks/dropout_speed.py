"""The fused `feinman` guard beside 50 whole passes of the MNIST network. Use a quiet machine."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

import demur
from benchmarks.papers.networks import trained
from benchmarks.support.pixels import to_pixels
from benchmarks.support.run import Run, parser, processor
from demur.format.guard_file import bare_classifier
from demur.jobs.latency import bare_call, interleaved
from demur_calibrate.classifier.dropout import PASSES
from demur_calibrate.pipeline import calibrate
from demur_export.exporting import export


def _feinman_guards(path: Path, network: nn.Module, data: Path, reference: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        calibration = calibrate(
            network,
            data,
            folder,
            detector="feinman",
            reference=reference,
            attacks=["fgsm"],
            skip=["corrupted", "ood"],
            thumbnails=False,
        )
        export(calibration, path)


def main(argv: Sequence[str] | None = None) -> None:
    run = Run.of(__name__, parser(__doc__).parse_args(argv))
    network, small = trained("feinman_mnist", run), run.data / "small"
    path = run.cache.file(
        ".onnx", _feinman_guards, network, small / "mnist-test.npz", small / "mnist-train.npz"
    )
    torch.set_num_threads(1)
    guard, bare = demur.load(path, "cpu", threads=1, spin=False), bare_classifier(path.read_bytes())
    image = np.load(small / "mnist-test.npz")["images"][:1]
    copies = image.repeat(PASSES, 0)
    one, tensor = bare_call(bare, guard, image, 1), to_pixels(copies)
    network.train()
    calls: dict[str, Callable[[], object]] = {
        "The guard": lambda: guard.predict(image[0]),
        "50 passes in ONNX Runtime, one by one": lambda: [one() for _ in range(PASSES)],
        "50 passes in ONNX Runtime, as one batch": bare_call(bare, guard, copies, 1),
        "50 stochastic passes in torch, as one batch": torch.no_grad()(lambda: network(tensor)),
    }
    times = interleaved(calls, run.size(10, 0))
    rows = [
        [
            name,
            f"{np.median(values):.2f}",
            f"{np.median(values / times['The guard']):.1f}",
            processor(),
        ]
        for name, values in times.items()
    ]
    run.report("dropout", ["", "ms", "Times the guard's", "Processor"], rows)


if __name__ == "__main__":
    main()
