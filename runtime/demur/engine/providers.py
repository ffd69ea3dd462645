"""The installed ONNX Runtime, and which of its providers to try."""

import contextlib
import os
from functools import cache
from typing import Any

from demur.errors import DemurError, first_line

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
AUTO_ORDER = (TENSORRT, CUDA, CPU)


@cache
def onnx_runtime() -> Any:
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise DemurError(
            "ONNX Runtime is not installed. Install demur with its `cpu` or its `gpu` extra."
        ) from error
    except (ImportError, AttributeError) as error:
        raise DemurError(
            f"ONNX Runtime cannot be imported ({first_line(error)}). Before 1.19 it needs NumPy 1: "
            'upgrade it, or pip install "numpy<2".'
        ) from error
    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # for a program that imported it before us
    return onnxruntime


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def candidates(name: str) -> list[str]:
    """The installed providers to try for this name, best first."""
    installed = onnx_runtime().get_available_providers()
    if name == "auto":
        return [provider for provider in AUTO_ORDER if provider in installed]
    matching = [provider for provider in installed if short_name(provider) == short_name(name)]
    if not matching:
        fix = (
            "Replace the `onnxruntime` package with `onnxruntime-gpu` (demur's `gpu` extra)."
            if short_name(name) in ("cuda", "tensorrt")
            else "Choose one of those, or install a build that has it."
        )
        raise DemurError(
            f"This ONNX Runtime has no {name} provider, only "
            f"{', '.join(map(short_name, installed))}. {wheel_conflict() or fix}"
        )
    return matching


def wheel_conflict() -> str | None:
    from importlib import metadata

    found = []
    for wheel in ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(metadata.distribution(wheel).name)
    if len(found) < 2:
        return None
    return (
        f"Both {found[0]} and {found[1]} are installed, and they overwrite each other: "
        "uninstall both, then install one."
    )
