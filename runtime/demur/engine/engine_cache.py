"""Where TensorRT keeps the engines that it builds."""

import hashlib
import os
from pathlib import Path

from demur.engine.providers import onnx_runtime
from demur.engine.settings import SessionSettings
from demur.errors import DemurError


def engine_folder(content: bytes, settings: SessionSettings) -> Path:
    """TensorRT's own cache key ignores weights, so a new threshold would reuse an old engine."""
    key = hashlib.sha256(content)
    built_with = onnx_runtime().__version__, os.environ.get("NVIDIA_TF32_OVERRIDE")
    key.update(repr((*built_with, settings.max_batch, settings.cuda_graph, settings.half)).encode())
    folder = (settings.cache_dir or Path.home() / ".cache" / "demur") / key.hexdigest()[:32]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DemurError(
            f"Cannot create TensorRT's engine cache in {folder.parent}: {error.strerror}. "
            "Name a writable cache folder."
        ) from error
    return folder
