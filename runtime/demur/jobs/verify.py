"""Measure accuracy and the false-reject rate where the guard really runs."""

from dataclasses import dataclass

from demur.data.image_set import ImageSet
from demur.data.labels import class_indices
from demur.errors import DemurError, ImageError
from demur.format.fingerprints import fingerprint, overlap_warning
from demur.guard import Guard
from demur.promises.binomial import interval


@dataclass(frozen=True)
class Verification:
    provider: str
    images: int
    unreadable: list[str]
    accuracy: float
    accuracy_interval: tuple[float, float]
    promised: float
    false_reject: float
    false_reject_interval: tuple[float, float]
    promise_broken: bool
    warnings: list[str]


def verify(guard: Guard, data: ImageSet) -> Verification:
    """The promise counts as broken when the whole interval lies above it."""
    card = guard.card
    labels = class_indices(data, card.classes, card.class_aliases)
    unreadable, fingerprints = [], []
    correct = rejected = 0
    for row, label in enumerate(labels):
        try:
            pixels = guard.prepare(data.read(row))
        except ImageError as error:
            unreadable.append(f"{data.names[row]}: {error}")
            continue
        fingerprints.append(fingerprint(pixels))
        verdict = guard.predict(pixels)
        if verdict.index == label:
            correct += 1
            rejected += verdict.rejected
    if not correct:
        raise DemurError(
            f"No image in {data.origin} was read and classified correctly, so there is no "
            "false-reject rate. Check the images and their labels."
        )
    low, high = interval(rejected, correct)
    accuracy_interval = interval(correct, len(fingerprints))
    warnings = [overlap_warning(card.fingerprints, fingerprints)]
    if low <= guard.false_reject and high > 2 * guard.false_reject:
        warnings.append("The interval is wide: a broken promise could pass. Use more images.")
    if accuracy_interval[1] < card.figures.get("accuracy", {}).get("low", 0):
        warnings.append(
            f"Accuracy is below the calibration's {card.figures['accuracy']['value']:.1%}. "
            "Check that these images are like the calibration's, and try the cpu provider."
        )
    return Verification(
        guard.provider,
        len(fingerprints),
        unreadable,
        correct / len(fingerprints),
        accuracy_interval,
        guard.false_reject,
        rejected / correct,
        (low, high),
        low > guard.false_reject,
        [warning for warning in warnings if warning],
    )
