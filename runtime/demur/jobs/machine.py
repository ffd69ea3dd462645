"""The machine that a measurement ran on."""

import os
import platform
import re
import sys
from pathlib import Path


def peak_megabytes() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def hardware(provider: str) -> str:
    def models(files: list[Path], pattern: str) -> list[str]:
        texts = [file.read_text() for file in files if file.exists()]
        return [found.group(1) for text in texts if (found := re.search(pattern, text))]

    names = models([Path("/proc/device-tree/model")], r"([^\0]+)")
    names += models([Path("/proc/cpuinfo")], r"model name\s*: (.+)")
    if provider in ("cuda", "tensorrt"):
        names += models(
            list(Path("/proc/driver/nvidia").glob("gpus/*/information")), r"Model:\s*(.+)"
        )
    return ", ".join(
        [*(names or [platform.processor()]), platform.machine(), f"{os.cpu_count()} cores"]
    )
