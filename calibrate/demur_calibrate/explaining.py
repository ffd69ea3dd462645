"""Why a calibration's detector gives an image its score."""

import json

import onnx

from demur.format.guard_file import INPUT
from demur.images.decoding import ImageLike
from demur.images.preparing import prepare
from demur_calibrate.arrays import Features
from demur_calibrate.folder.calibration import CLASSIFIER, DETECTOR, Calibration
from demur_calibrate.graph import editing
from demur_calibrate.graph.running import Session
from demur_calibrate.tensor_names import COLUMN_NAMES


def explain(calibration: Calibration, image: ImageLike) -> dict[str, float]:
    """The image's `score`, before any class offset. For `bank`, also each signal and each member's
    log(share / p), of which the largest is the one that objects most.

    The score is the members' log-sum-exp, unless the frame is dead or a value is not finite.
    """
    classifier = onnx.load_from_string(calibration.read(CLASSIFIER))
    taps = Session(classifier)({INPUT: prepare(image, calibration.card.preparation)[None]})
    values = named_values(onnx.load_from_string(calibration.read(DETECTOR)), taps)
    return {name: float(column[0]) for name, column in values.items()}


def named_values(detector: onnx.ModelProto, taps: Features) -> Features:
    """The score, and each column that the detector names, for every row of the taps."""
    metadata = {entry.key: entry.value for entry in detector.metadata_props}
    names: dict[str, list[str]] = json.loads(metadata.get(COLUMN_NAMES, "{}"))
    outputs = [onnx.ValueInfoProto(name=tensor) for tensor in ("score", *names)]
    found = Session(editing.cut(detector, outputs))(taps)
    values = {"score": found["score"]}
    for tensor, columns in names.items():
        values.update(zip(columns, found[tensor].T, strict=True))
    return values
