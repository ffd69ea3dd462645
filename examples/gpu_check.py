"""Run small guards on every installed provider, and print a table: python examples/gpu_check.py

Nothing is downloaded. It exits with 1 if anything that is installed fails.
"""

import argparse
import platform
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from digits import other_digits, trained_network

import demur
from demur.engine import providers
from demur.errors import first_line
from demur.jobs.machine import hardware
from demur.jobs.survey import COLUMNS, markdown_row, survey
from demur_calibrate import calibrate
from demur_export import export

GUARDS = {
    "`fp32`": {},
    "`fp32`, two looks": {"looks": 2},
    "`fp16`": {"precision": "fp16"},
    "`int8`": {"precision": "int8"},
    "`int8-tensorrt`": {"precision": "int8-tensorrt"},
}
ON_CUDA = "`--device cuda --finetune`"
SHORT = {"attacks": ["fgsm"], "skip": ["blur", "weather", "digital", "ood"], "progress": False}
LABELLED, FRESH = slice(600), slice(600, 800)


class Check:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.remarks: list[str] = []
        self.failed = False
        self._folder, self._seconds, self._network = folder, seconds, trained_network(0)
        images, labels = other_digits()
        np.savez(folder / "data.npz", images=images[LABELLED], labels=labels[LABELLED])
        self._images = images[FRESH, ..., None]

    def guard(self, name: str, **options: object) -> Path:
        folder, data = Path(tempfile.mkdtemp(dir=self._folder)), self._folder / "data.npz"
        print(f"Calibrating {name} ...", file=sys.stderr)
        made = calibrate(self._network, data, folder / "cal", **SHORT, **options)
        return export(made, folder / "guard.onnx")

    def on_every_provider(self, name: str, path: Path) -> None:
        reference = demur.load(path, "cpu", spin=False, self_test=False)
        expected, precision = reference.predict_batch(self._images), reference.card.precision
        for row in survey(path, precision, [*self._images], expected, None, self._seconds):
            if row.cells:
                print(markdown_row([name, *row.cells]), flush=True)
            if row.remark:
                self.remarks.append(f"{name} on {row.summary}" if row.cells else row.summary)
            self.failed |= row.is_faulty

    def calibration_on_cuda(self) -> str:
        start, path = time.perf_counter(), self.guard(ON_CUDA, device="cuda", finetune=True)
        seconds, card = time.perf_counter() - start, demur.load(path, "cpu", self_test=False).card
        self.on_every_provider(ON_CUDA, path)
        answer = "the tuned network" if card.finetuned else "a refitted layer"
        return f"it took {seconds:.0f} s, harvested on {card.provider}, and shipped {answer}."

    def images_on_the_gpu(self, path: Path) -> str:
        on_gpu = torch.from_numpy(self._images[:19]).cuda()
        for stream in (None, torch.cuda.current_stream().cuda_stream):
            guard = demur.load(path, "cuda", stream=stream)
            expected = [verdict.score for verdict in guard.predict_batch(self._images[:19])]
            scores = [verdict.score for verdict in guard.predict_batch(on_gpu)]
            if not np.allclose(scores, expected, atol=0.01):
                raise demur.DemurError("their scores differ from those of the same on the host")
        return "torch's tensors gave the same scores as the host's, with and without its stream."

    def attempt(self, name: str, lack: str | None, step, *arguments: object) -> None:
        try:
            self.remarks.append(
                f"{name} was skipped: {lack}" if lack else f"{name}: {step(*arguments)}"
            )
        except Exception as error:  # the other steps still have something to tell
            self.remarks.append(f"{name} failed: {first_line(error)}.")
            self.failed = True


def main(folder: Path, seconds: float) -> int:
    check, installed = Check(folder, seconds), providers.installed()
    paths = {name: check.guard(name, device="cpu", **options) for name, options in GUARDS.items()}
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    print(
        f"demur {demur.__version__}, ONNX Runtime {providers.onnx_runtime().__version__}, torch "
        f"{torch.__version__}, {platform.system()}; {hardware('cpu')}{gpu}. A small network for "
        "digits, on one image at a time; verdicts beside the CPU provider's.\n\n"
        f"{markdown_row(['Guard', *COLUMNS])}\n|{'---|' * (1 + len(COLUMNS))}"
    )
    for name, path in paths.items():
        check.on_every_provider(name, path)
    no_torch = None if torch.cuda.is_available() else "torch finds no NVIDIA GPU."
    no_provider = None if providers.CUDA in installed else "there is no cuda provider."
    check.attempt(ON_CUDA, no_torch, check.calibration_on_cuda)
    check.attempt("DLPack", no_torch or no_provider, check.images_on_the_gpu, paths["`fp32`"])
    for provider in providers.GPUS:
        if provider not in installed:
            check.remarks.append(
                f"{providers.short_name(provider)} was skipped: it is not installed."
            )
    print("".join(f"\n- {remark}" for remark in dict.fromkeys(check.remarks)))
    return int(check.failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="to time each row")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), parser.parse_args().seconds))
