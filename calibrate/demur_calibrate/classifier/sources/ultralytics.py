"""The size and class names that Ultralytics writes into the files that it exports."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from demur.errors import DemurError, first_line
from demur.images.preparing import Resize
from demur_calibrate.classifier.sources.source import SourceModel


def with_metadata(model: SourceModel, metadata: Mapping[str, object], path: Path) -> SourceModel:
    """Its classifiers take pixels in 0..1. A square one crops the centre; any other stretches."""
    if not {"imgsz", "names"} <= metadata.keys():
        return model
    if (task := metadata.get("task", "classify")) != "classify":
        raise DemurError(
            f"{path} is a model for the task {task!r}. demur guards whole-image classifiers: "
            "export one of the task 'classify'."
        )
    try:
        size, names = (ast.literal_eval(str(metadata[key])) for key in ("imgsz", "names"))
        height, width = map(int, (size, size) if isinstance(size, int) else size)
        named = {
            int(k): v for k, v in (names.items() if isinstance(names, dict) else enumerate(names))
        }
        classes = [str(named[index]) for index in range(len(named))]
    except (ValueError, SyntaxError, TypeError, KeyError) as error:
        raise DemurError(
            f"The `imgsz` or `names` in {path} is damaged ({first_line(error)}). Export it again."
        ) from error
    resize: Resize = "crop" if height == width else "stretch"
    return replace(model, classes=classes, size=(height, width), resize=resize)
