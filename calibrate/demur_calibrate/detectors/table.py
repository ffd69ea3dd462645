"""Detectors: signals and a head, frozen as an ONNX graph from taps to verdict."""

from collections.abc import Callable

from demur_calibrate.detectors.bank import fit_bank
from demur_calibrate.detectors.examples import Fitted, Training
from demur_calibrate.detectors.feinman import fit_feinman
from demur_calibrate.detectors.gorbett import fit_gorbett
from demur_calibrate.detectors.msp import fit_msp

DETECTORS: dict[str, Callable[[Training], Fitted]] = {
    "bank": fit_bank,
    "gorbett": fit_gorbett,
    "feinman": fit_feinman,
    "msp": fit_msp,
}
