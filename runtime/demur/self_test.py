"""Show, on inputs with known answers, that a provider computes what was calibrated."""

from collections.abc import Callable
from typing import Protocol

from demur.errors import DemurError
from demur.format.card import Card
from demur.format.synthetic import synthetic_image
from demur.images.preparing import Pixels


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
