"""Time and peak memory of `demur calibrate` at 5,000 and 50,000 images. Use a quiet machine."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.support.run import parser, print_table
from benchmarks.support.subjects import IMAGENET_MEAN, IMAGENET_STD, Subject
from benchmarks.support.training import read_set

_DATA = "DEMUR_BENCHMARK_DATA"


class _Wide(nn.Module):
    """ResNet-20 with ResNet-50's widths: 2,048 penultimate activations and 1,000 classes.

    It needs the memory that ResNet-50's features need, without an hour of convolutions. Its answers
    are ResNet-20's, since the last layer undoes the widening.
    """

    def __init__(self, narrow: nn.Module) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.body, last = narrow, narrow.linear
        self.body.linear = nn.Identity()
        self.stage, self.widen, self.head = (
            nn.Linear(64, 3328, False),
            nn.Linear(3328, 2048, False),
            nn.Linear(2048, 1000),
        )
        undo = torch.linalg.pinv(self.widen.weight @ self.stage.weight)
        with torch.no_grad():
            self.head.weight[:10], self.head.bias[:10] = last.weight @ undo, last.bias
            self.head.bias[10:] = -20

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.widen(self.stage(self.body(x))))


def wide() -> nn.Module:
    return _Wide(Subject("resnet20", Path(os.environ[_DATA])).model.network)


def measure(arguments: list[str], data: Path) -> list[str]:
    scaling = [
        "--mean",
        ",".join(map(str, IMAGENET_MEAN)),
        "--std",
        ",".join(map(str, IMAGENET_STD)),
    ]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "demur", "calibrate", *arguments, *scaling],
        stdout=sys.stderr,
        env=os.environ | {_DATA: str(data)},
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("demur calibrate failed")
    return [f"{time.perf_counter() - start:.0f}", f"{usage.ru_maxrss / 2**20:.2f}"]


def main() -> None:
    data = parser(__doc__).parse_args().data
    stored, options = read_set(data, "cifar10-train"), Subject("resnet20", data).options
    models = {
        "ResNet-20": [options["model"], "--weights", str(options["weights"])],
        "ResNet-50's widths": ["benchmarks.scale:wide", "--tap", "stage"],
    }
    rows = []
    for name, count in (("ResNet-20", 5000), ("ResNet-20", 50_000), ("ResNet-50's widths", 50_000)):
        with tempfile.TemporaryDirectory() as folder:
            images = f"{folder}/images.npz"
            np.savez(images, images=stored["images"][:count], labels=stored["labels"][:count])
            rows.append(
                [name, f"{count:,}", *measure([*models[name], images, "-o", f"{folder}/cal"], data)]
            )
    print_table("Calibration", ["Model", "Images", "Seconds", "Peak memory, GiB"], rows)


if __name__ == "__main__":
    main()
