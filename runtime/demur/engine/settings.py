"""What a session is opened with."""

from dataclasses import dataclass
from pathlib import Path

from demur.format.card import Card
from demur.format.guard_file import INPUT


@dataclass(frozen=True)
class SessionSettings:
    input_name: str
    input_shape: tuple[int, ...]  # of one image
    max_batch: int = 1
    threads: int | None = None
    spin: bool = True
    gpu: int = 0
    cuda_graph: bool = False
    int8: bool = False
    half: bool = False  # lets TensorRT choose float16 anywhere, in the detector too
    cache_dir: Path | None = None

    @classmethod
    def for_guard(cls, card: Card, max_batch: int) -> "SessionSettings":
        return cls(
            INPUT,
            card.preparation.shape if card.input == "uint8" else card.tensor.shape,
            max_batch=1 if card.one_at_a_time else max_batch,
            int8=card.precision == "int8-tensorrt",
        )
