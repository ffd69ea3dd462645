"""An ONNX file, with its weights inside or beside it."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from demur.errors import DemurError, first_line
from demur.format.guard_file import CARD_KEY
from demur.limits import MAX_MODEL_BYTES
from demur_calibrate.classifier.normalising import declared_shape, image_input
from demur_calibrate.classifier.scikit_endings import take_class_names
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.ultralytics import with_metadata


def from_onnx(path: Path) -> SourceModel:
    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise DemurError(f"{path} is truncated, or not an ONNX file. Copy or export it again.")
    if any(entry.key == CARD_KEY for entry in model.metadata_props):
        raise DemurError(f"{path} is already a guard. Give the classifier that it was made from.")
    outside = filter(external_data_helper.uses_external_data, model.graph.initializer)
    files = {path.parent / external_data_helper.ExternalDataInfo(t).location for t in outside}
    if missing := sorted(file for file in files if not file.is_file()):
        raise DemurError(
            f"{path} keeps its weights in {missing[0]}, which is missing. Copy it too."
        )
    if sum(file.stat().st_size for file in (path, *files)) > MAX_MODEL_BYTES:
        raise DemurError(f"{path} is over 2 GiB, more than one file can hold. Use a smaller model.")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise DemurError(
            f"Cannot read the weights of {path} ({first_line(error)}). Copy them beside it again."
        ) from error
    shape, classes = declared_shape(image_input(model.graph)), take_class_names(model)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return with_metadata(SourceModel(model, classes=classes, input_shape=shape), metadata, path)
