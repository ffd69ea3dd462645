"""Time and peak memory of `demur calibrate` at 5,000 and 50,000 images. Use a quiet machine."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from benchmarks.papers.networks import read_set
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.subjects import Subject

_ARGUMENTS = "DEMUR_BENCHMARK_ARGUMENTS"


class _Wide(nn.Module):
    """A network with ResNet-50's widths at the taps, the penultimate layer and the classes.

    It needs the memory that ResNet-50's features need, without an hour of convolutions. Its answers
    are the narrow network's, since the last layer undoes the widening.
    """

    def __init__(self, narrow: nn.Module, taps: int, hidden: int, classes: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.body = narrow
        name, last = [
            pair for pair in self.body.named_children() if isinstance(pair[1], nn.Linear)
        ][-1]
        assert isinstance(last, nn.Linear)
        setattr(self.body, name, nn.Identity())
        self.stage = nn.Linear(last.in_features, taps, False)
        self.widen = nn.Linear(taps, hidden, False)
        self.head = nn.Linear(hidden, classes)
        undo = torch.linalg.pinv(self.widen.weight @ self.stage.weight)
        with torch.no_grad():
            self.head.weight[:10], self.head.bias[:10] = last.weight @ undo, last.bias
            self.head.bias[10:] = -20

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.widen(self.stage(self.body(x))))
        return logits


def wide() -> nn.Module:
    """The factory that the measured process calls."""
    run = Run.of(__name__, parser(__doc__).parse_args(json.loads(os.environ[_ARGUMENTS])))
    narrow = Subject.named("resnet20", run).model.network
    return _Wide(narrow, *run.size((3328, 2048, 1000), (96, 80, 12)))


def cost_of(arguments: Sequence[object], argv: Sequence[str]) -> list[str]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "demur", "calibrate", *map(str, arguments)]
    environment = os.environ | {_ARGUMENTS: json.dumps(argv)}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("demur calibrate failed")
    return [f"{time.perf_counter() - start:.0f}", f"{usage.ru_maxrss / 2**20:.2f}"]


def main(argv: Sequence[str] | None = None) -> None:
    run = Run.of(__name__, parser(__doc__).parse_args(argv))
    stored, subject = read_set(run.data, "cifar10-train"), Subject.named("resnet20", run)
    scaling = ["--mean", ",".join(map(str, subject.mean)), "--std", ",".join(map(str, subject.std))]
    narrow, widened = "ResNet-20", "ResNet-20 at ResNet-50's widths"
    sizes = run.size([(narrow, 5000), (narrow, 50_000), (widened, 50_000)], [(widened, 300)])
    for name, count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            images, model = (
                f"{folder}/images.npz",
                [subject.options["model"], "--weights", subject.weights],
            )
            np.savez(images, images=stored["images"][:count], labels=stored["labels"][:count])
            if name == widened:
                model = ["benchmarks.scale:wide", "--tap", "stage"]
            figures = cost_of(
                [*model, images, "-o", f"{folder}/cal", *scaling], argv or sys.argv[1:]
            )
        header = ["Model", "Images", "Seconds", "Peak memory, GiB", "Processor"]
        run.report("calibration", header, [[name, f"{count:,}", *figures, processor()]], keys=2)


if __name__ == "__main__":
    main()
