"""Start on TensorRT, where a first failure need not be the last word."""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from demur.engine.settings import SessionSettings, engine_folder
from demur.errors import DemurError

_Started = TypeVar("_Started")


def on_tensorrt(
    start: Callable[[SessionSettings], _Started],
    content: bytes,
    settings: SessionSettings,
    fp16: bool,
) -> _Started:
    """TensorRT 8 builds a float16 graph only if it may use float16 anywhere, which comes last."""
    if fp16:
        with contextlib.suppress(DemurError):
            return _rebuilding_once(start, content, settings)
    return _rebuilding_once(start, content, replace(settings, half=fp16))


def _rebuilding_once(
    start: Callable[[SessionSettings], _Started], content: bytes, settings: SessionSettings
) -> _Started:
    """A cached engine may be cut short, or be for another GPU or driver."""
    folder = engine_folder(content, settings)
    if any(folder.iterdir()):
        with contextlib.suppress(DemurError):
            return start(settings)
        shutil.rmtree(folder, ignore_errors=True)
    return start(settings)
