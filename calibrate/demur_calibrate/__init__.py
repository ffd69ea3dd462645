"""Fit a detector of erroneous inputs to a classifier, and measure a guard on new data."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur_calibrate.evaluation.pipeline import evaluate
    from demur_calibrate.folder.calibration import Calibration
    from demur_calibrate.pipeline import calibrate

import demur  # noqa: F401 - turns ONNX Runtime's telemetry off before anything imports it

__all__ = ["Calibration", "calibrate", "evaluate"]
_MODULES = {
    "Calibration": "folder.calibration",
    "calibrate": "pipeline",
    "evaluate": "evaluation.pipeline",
}


def __getattr__(name: str) -> Any:
    """`demur --help` imports this package, on devices too, so torch waits for first use."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
