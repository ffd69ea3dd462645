"""Write a file whole or not at all."""

import contextlib
import glob
import os
from pathlib import Path

from demur.errors import DemurError


def require_replaceable(path: Path) -> None:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise DemurError(f"{path} is a device or a pipe, so it was left alone. Name a file.")


def write_atomically(path: Path, content: bytes) -> None:
    """A kill or a full disk leaves `path` as it was, and the next write clears what it left."""
    require_replaceable(path)
    path = path.resolve() if path.is_symlink() else path  # the link stays one
    for left in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        left.unlink(missing_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
