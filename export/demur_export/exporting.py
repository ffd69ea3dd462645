"""`export`: from a calibration to a guard file."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import onnx

from demur.arguments import understanding
from demur.errors import DemurError, require_choice
from demur.format.card import FORMAT, Card
from demur.format.digest import sealed
from demur.promises.promise import Promise
from demur_calibrate.files import npz_arrays, write_atomically
from demur_calibrate.folder.calibration import CHECKS, CLASSIFIER, DETECTOR, SCORES, Calibration
from demur_calibrate.folder.scores import Scores, offset_self_test
from demur_export import checks
from demur_export.fusing import fuse
from demur_export.portability import portability_notes


@understanding
def export(
    calibration: Calibration | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    false_reject: float | None = None,
    max_error: float | None = None,
    input: str = "uint8",
) -> Path:
    """Write the guard to `path`, once it has passed every check. A failure leaves `path` as it was.

    The promise may be any that the calibration's images support. With `input="float"` the
    graph takes the classifier's own normalised tensor.
    """
    path = Path(path)
    require_choice("--input", input, ("uint8", "float"))
    if not isinstance(calibration, Calibration):
        calibration = Calibration(calibration)
    _check_target(path)
    card = replace(calibration.card, format=FORMAT, input=cast(Any, input))
    if promise := Promise.asked(false_reject, max_error):
        card = _promising(card, promise, Scores.from_bytes(calibration.read(SCORES)))

    classifier = onnx.load_from_string(calibration.read(CLASSIFIER))
    detector = onnx.load_from_string(calibration.read(DETECTOR))
    notes = portability_notes(classifier)
    card = replace(card, notes=(*card.notes, *notes))
    checks.check_operators(detector)
    guard = fuse(classifier, detector, card)
    checks.check_graph(guard)
    checks.check_stored_activations(guard, npz_arrays(calibration.read(CHECKS)), card)
    checks.check_join(guard, card)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, sealed(guard.SerializeToString()))
    return path


def _promising(card: Card, promise: Promise, scores: Scores) -> Card:
    _, fields = scores.under(replace(promise, per_class=card.promise.per_class), card.classes)
    self_test = offset_self_test(
        card.self_test, card.class_offsets, fields.get("class_offsets", ())
    )
    return replace(card, self_test=self_test, **fields)


def _check_target(path: Path) -> None:
    """An earlier guard may be replaced, even a truncated one; a user's own model may not."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(16)  # the producer's name is an ONNX file's second field
        if not start or b"\x05demur" in start:
            return
    if path.exists():
        raise DemurError(f"{path} exists and is not a guard, so it was left alone. Change -o.")
