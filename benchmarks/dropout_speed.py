"""The fused `feinman` guard beside 50 whole passes of the MNIST network. Use a quiet machine."""

import numpy as np
import torch

import demur
from benchmarks.support.run import parser, print_table
from benchmarks.support.subjects import to_pixels
from benchmarks.support.training import trained
from demur.format.guard_file import bare_classifier
from demur.jobs.latency import bare_call, interleaved
from demur_calibrate import calibrate
from demur_calibrate.classifier.dropout import PASSES
from demur_export import export


def main() -> None:
    arguments = parser(__doc__).parse_args()
    network, small = (
        trained("feinman_mnist", arguments.data, arguments.cache),
        arguments.data / "small",
    )
    path = arguments.cache / "guards" / "mnist-feinman.onnx"
    if not path.exists():
        calibration = calibrate(
            network,
            small / "mnist-test.npz",
            arguments.cache / "calibrations" / "mnist-feinman",
            detector="feinman",
            reference=small / "mnist-train.npz",
            attacks=["fgsm"],
            skip=["corrupted", "ood"],
            thumbnails=False,
        )
        export(calibration, path)
    torch.set_num_threads(1)
    guard, bare = demur.load(path, "cpu", threads=1, spin=False), bare_classifier(path.read_bytes())
    image = np.load(small / "mnist-test.npz")["images"][:1]
    copies = image.repeat(PASSES, 0)
    one, tensor = bare_call(bare, guard, image, 1), to_pixels(copies)
    network.train()
    calls = {
        "the fused guard": lambda: guard.predict(image[0]),
        "50 passes in ONNX Runtime, one by one": lambda: [one() for _ in range(PASSES)],
        "50 passes in ONNX Runtime, as one batch": bare_call(bare, guard, copies, 1),
        "50 stochastic passes in torch, as one batch": torch.no_grad()(lambda: network(tensor)),
    }
    times = interleaved(calls, 10)
    rows = [
        [name, f"{np.median(values):.2f}", f"{np.median(values / times['the fused guard']):.1f}"]
        for name, values in times.items()
    ]
    print_table("One image, one thread", ["", "ms", "Times the guard's"], rows)


if __name__ == "__main__":
    main()
