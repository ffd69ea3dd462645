"""Fuse a calibration into one ONNX file."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from demur_export.exporting import export

__all__ = ["export"]


def __getattr__(name: str) -> Any:
    """`demur --help` imports this package, on devices too, so onnx waits for first use."""
    if name != "export":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from demur_export.exporting import export

    return export
