"""Python in a process of its own, as it starts in an ordinary install."""

import os
import subprocess
import sys
from pathlib import Path


def python(cache: Path, *arguments: object) -> str:
    """An install compiles its libraries, and ours does not. So the first call is slower."""
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(cache / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, check=True, env=environment
    ).stdout
