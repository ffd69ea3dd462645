"""`export`: from a calibration to a guard file."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import onnx

from demur.arguments import coerce_arguments
from demur.errors import require_choice
from demur.files import write_atomically
from demur.format.card import FORMAT, Card, offset_self_test
from demur.format.rewriting import check_target
from demur.promises.promise import EscapeRates, Promise
from demur.version import __version__
from demur_calibrate.arrays import npz_arrays
from demur_calibrate.folder.calibration import CHECKS, CLASSIFIER, DETECTOR, Calibration
from demur_calibrate.folder.scores import Scores
from demur_export import checks
from demur_export.fusing import fuse
from demur_export.portability import portability_notes


@coerce_arguments
def export(
    calibration: Calibration | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    false_reject: float | None = None,
    max_error: float | None = None,
    per_class: bool | None = None,
    confidence: float | None = None,
    max_escape: EscapeRates = None,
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
    check_target(path)
    card = replace(calibration.card, format=FORMAT, input=cast(Any, input))
    promise = card.promise.changed(false_reject, max_error, per_class, confidence)
    promise = promise.with_escapes(max_escape, card.classes)
    # An earlier release set its threshold by its own statistics, which may since have been mended.
    if promise != card.promise or card.demur_version != __version__:
        card = _promising(card, promise, calibration.read_scores())
    classifier = onnx.load_from_string(calibration.read(CLASSIFIER))
    detector = onnx.load_from_string(calibration.read(DETECTOR))
    notes = portability_notes(classifier)
    card = replace(card, notes=(*card.notes, *notes))
    checks.check_operators(detector)
    content = fuse(classifier, detector, card)
    guard = onnx.load_from_string(content)
    checks.check_graph(guard)
    checks.check_stored_activations(guard, npz_arrays(calibration.read(CHECKS)), card)
    checks.check_join(guard, card)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    return path


def _promising(card: Card, promise: Promise, scores: Scores) -> Card:
    _, fields = scores.under(promise, card.classes)
    self_test = offset_self_test(card.self_test, card.class_offsets, fields["class_offsets"])
    return replace(card, self_test=self_test, **fields)
