"""Show, on inputs with known answers, that a provider computes what was calibrated."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from demur.errors import DemurError
from demur.format.card import Card
from demur.images.preparing import Pixels, Preparation


class Answer(Protocol):
    @property
    def index(self) -> int: ...
    @property
    def confidence(self) -> float: ...
    @property
    def score(self) -> float: ...


def run_self_test(card: Card, predict: Callable[[Pixels], Answer], provider: str) -> None:
    """One call for each input: a stale device buffer answers them all like the first."""
    for vector in card.self_test:
        verdict = predict(synthetic_image(vector.seed, card.preparation))
        if not (
            verdict.index == vector.index
            and abs(verdict.confidence - vector.confidence) <= vector.confidence_tolerance
            and abs(verdict.score - vector.score) <= vector.score_tolerance
        ):
            raise DemurError(
                f"The self-test failed on the {provider} provider: it gave class {verdict.index}, "
                f"confidence {verdict.confidence:.4f} and score {verdict.score:.4f}, where "
                f"calibration gave {vector.index}, {vector.confidence:.4f} and {vector.score:.4f}. "
                "The threshold's promise would not hold: use another provider, or copy the file "
                "again."
            )


def synthetic_image(seed: int, preparation: Preparation) -> Pixels:
    """An 8 x 8 grid of colours, from integer arithmetic that any language can repeat.

    docs/file-format.md gives the formula.
    """
    cells = np.arange(8 * 8 * preparation.channels, dtype=np.uint32).reshape(8, 8, -1)
    mixed = (cells + np.uint32(seed * 1009 % 2**32)) * np.uint32(2654435761)
    mixed = (mixed ^ (mixed >> np.uint32(15))) * np.uint32(2246822519)
    colours = (mixed >> np.uint32(24)).astype(np.uint8)
    rows = np.arange(preparation.height) * 8 // preparation.height
    columns = np.arange(preparation.width) * 8 // preparation.width
    return np.ascontiguousarray(colours.take(rows, 0).take(columns, 1))
