"""The installed ONNX Runtime, and which of its providers to try."""

import contextlib
import os
import platform
from collections.abc import Iterable
from functools import cache
from typing import Any

from demur.engine import plugins
from demur.errors import DemurError, first_line

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
WEBGPU, OPENVINO = "WebGpuExecutionProvider", "OpenVINOExecutionProvider"
AUTO_ORDER = (TENSORRT, CUDA, CPU)
NVIDIA = (TENSORRT, CUDA)
GPUS = (*NVIDIA, WEBGPU)
_NOT_LOCAL = "AzureExecutionProvider"  # the CPU wheel lists it; it calls remote models


class NotInstalledError(DemurError):
    """ONNX Runtime lists this provider, but the user never installed its library."""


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
            f"ONNX Runtime cannot be imported ({first_line(error)}). It may need NumPy 1, as "
            'builds for JetPack 6 and releases before 1.19 do: pip install "numpy<2".'
        ) from error
    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        onnxruntime.disable_telemetry_events()  # for a program that imported it before us
    return onnxruntime


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def installed() -> list[str]:
    """Those of ONNX Runtime itself and the plugins, with the CPU first."""
    every = {*onnx_runtime().get_available_providers(), *plugins.installed()}
    return [CPU, *sorted(every - {CPU, _NOT_LOCAL})]


def candidates(name: str) -> list[str]:
    """The installed providers to try for this name, best first."""
    own = onnx_runtime().get_available_providers()
    if name == "auto":
        return [provider for provider in AUTO_ORDER if provider in own]

    def matching(providers: Iterable[str]) -> list[str]:
        return [provider for provider in providers if short_name(provider) == short_name(name)][:1]

    if found := matching(own) or matching(plugins.installed()):
        return found
    raise DemurError(
        f"This ONNX Runtime has no {name} provider, only "
        f"{', '.join(map(short_name, installed()))}. {wheel_conflict() or _install_advice(name)}"
    )


def why_unfit(provider: str, precision: str) -> str | None:
    """Why this provider cannot run a guard of this precision; None if it can."""
    if (provider, precision) != (TENSORRT, "int8"):
        return None
    return (
        "TensorRT cannot run this guard's form of INT8. Calibrate with --precision int8-tensorrt."
    )


def _install_advice(provider: str) -> str:
    if short_name(provider) == "webgpu":
        return "Install demur with its `webgpu` extra."
    if short_name(provider) not in ("cuda", "tensorrt"):
        return "Choose one of those, or install a build that has it."
    if platform.machine() == "aarch64":
        return (
            "On a Jetson, replace it with NVIDIA's `onnxruntime-gpu` for that JetPack. The Arm "
            "wheel that demur's `gpu` extra brings has CUDA 13 only, and no TensorRT."
        )
    return "Replace the `onnxruntime` package with `onnxruntime-gpu` (demur's `gpu` extra)."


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
