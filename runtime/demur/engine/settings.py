"""What a session is opened with."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SessionSettings:
    input_name: str
    input_shape: tuple[int, ...]  # of one image
    max_batch: int = 1
    threads: int | None = None
    spin: bool = True
    cuda_graph: bool = False
    int8: bool = False
    cache_dir: Path | None = None
