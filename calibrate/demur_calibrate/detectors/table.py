"""Detectors: signals and a head, frozen as an ONNX graph from taps to verdict."""

from collections.abc import Callable
from dataclasses import dataclass

from demur_calibrate.detectors.bank import fit_bank
from demur_calibrate.detectors.examples import Fitted, Training
from demur_calibrate.detectors.feinman import fit_feinman
from demur_calibrate.detectors.gorbett import fit_gorbett
from demur_calibrate.detectors.msp import fit_msp


@dataclass(frozen=True)
class Detector:
    fit: Callable[[Training], Fitted]
    options: tuple[str, ...] = ()  # that only some detectors have a use for
    learns_cameras: bool = False  # the papers' detectors are fitted on images as they come
    needs_dropout: bool = False
    needs_noise: bool = False  # harmless copies, as noisy as the attacked ones


DETECTORS = {
    "bank": Detector(fit_bank, ("degraded", "tap", "looks"), learns_cameras=True),
    "gorbett": Detector(fit_gorbett),
    "feinman": Detector(
        fit_feinman, ("reference", "bandwidth"), needs_dropout=True, needs_noise=True
    ),
    "msp": Detector(fit_msp),
}
