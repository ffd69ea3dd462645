"""Providers that come as packages of their own, such as WebGPU's. They need ONNX Runtime 1.23."""

import importlib
import pkgutil
import warnings
from functools import cache
from types import ModuleType
from typing import Any

from demur.errors import DemurError, first_line

_PACKAGES = ("onnxruntime_ep_", "onnxruntime_qnn")  # how their names start


@cache
def installed() -> dict[str, ModuleType]:
    """Each provider's name, with its package. No library is loaded yet."""
    found = {}
    for package in pkgutil.iter_modules():
        if package.ispkg and package.name.startswith(_PACKAGES):
            try:
                module = importlib.import_module(package.name)
                found[module.get_ep_name()] = module
            except Exception as error:  # anything that a package can raise
                broken = f"The plugin {package.name} is broken ({first_line(error)})"
                warnings.warn(f"{broken}. Install it again.", RuntimeWarning, stacklevel=2)
    return found


def device_of(runtime: Any, provider: str, index: int) -> Any:
    """That one of the provider's devices. Its library is loaded, unless the program has done so."""
    if not hasattr(runtime, "get_ep_devices"):
        raise DemurError(f"ONNX Runtime {runtime.__version__} takes no plugins. Upgrade it.")

    def devices() -> list[Any]:
        return [device for device in runtime.get_ep_devices() if device.ep_name == provider]

    if not devices():
        _register(runtime, provider)
    if index >= len(found := devices()):
        raise DemurError(f"it finds {len(found) or 'no'} device{'s' * (len(found) > 1)} to run on")
    return found[index]


@cache
def _register(runtime: Any, provider: str) -> None:
    runtime.register_execution_provider_library(provider, installed()[provider].get_library_path())
