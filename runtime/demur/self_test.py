"""Show, on inputs with known answers, that a provider computes what was calibrated."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from demur.errors import DemurError
from demur.format.card import Card, SelfTestVector
from demur.images.preparing import Pixels, Preparation
from demur.promises.threshold import ALWAYS_REJECTED
from demur.verdict import Verdict


class Tested(Protocol):
    @property
    def card(self) -> Card: ...
    @property
    def provider(self) -> str: ...
    @property
    def threshold(self) -> float: ...
    def predict(self, image: Pixels) -> Verdict: ...
    def predict_batch(self, images: Sequence[Pixels]) -> list[Verdict]: ...


def run_self_test(guard: Tested, takes_batches: bool = True) -> None:
    """Each image alone, since a stale device buffer answers them all like the first; and then all
    as a batch, which takes another path."""
    card = guard.card
    images = [synthetic_image(vector.seed, card.preparation) for vector in card.self_test]
    if card.dead_level is not None:
        images.append(np.full(card.preparation.shape, card.dead_level, np.uint8))
    ways = {"": [*map(guard.predict, images)]}
    if takes_batches:
        ways[" in a batch"] = guard.predict_batch(images)
    for way, verdicts in ways.items():
        faults = [*map(_other_numbers, card.self_test, verdicts)]
        faults += [_other_decision(verdict, guard.threshold) for verdict in verdicts]
        faults += map(_not_dead, verdicts[len(card.self_test) :])
        if fault := next(filter(None, faults), None):
            raise DemurError(
                f"The self-test failed on the {guard.provider} provider{way}: {fault}. The "
                "threshold's promise would not hold: use another provider, or copy the file again."
            )


def _other_numbers(vector: SelfTestVector, verdict: Verdict) -> str | None:
    if (
        verdict.index == vector.index
        and abs(verdict.confidence - vector.confidence) <= vector.confidence_tolerance
        and abs(verdict.score - vector.score) <= vector.score_tolerance
    ):
        return None
    return (
        f"it gave class {verdict.index}, confidence {verdict.confidence:.4f} and score "
        f"{verdict.score:.4f}, where calibration gave {vector.index}, {vector.confidence:.4f} and "
        f"{vector.score:.4f}"
    )


def _other_decision(verdict: Verdict, threshold: float) -> str | None:
    is_below = verdict.score <= float(np.float32(threshold))  # as the graph stores it
    if verdict.rejected == is_below:
        did = "rejected" if verdict.rejected else "accepted"
        return f"it {did} a score of {verdict.score:.4f}, where the threshold is {threshold:.4f}"
    return "it gave a reason for an image that it accepted" if is_below and verdict.reason else None


def _not_dead(verdict: Verdict) -> str | None:
    if verdict.score < ALWAYS_REJECTED / 2 or verdict.reason != "corrupted":
        return f"it scored a dead frame {verdict.score:.4f}, with the reason {verdict.reason}"
    return None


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
