"""The tensors by which the stored classifier and detector join. They are part of the format."""

import numpy as np

from demur_calibrate.graph.builder import PREFIX

PIXELS = f"{PREFIX}pixels"  # the input as floats, not yet normalised
PENULTIMATE, DEPTHS, UNCERTAINTY, FRAME = (
    f"{PREFIX}tap/{name}" for name in ("penultimate", "depths", "uncertainty", "frame")
)
OWN_LOGITS = f"{PREFIX}tap/own logits"  # where `logits` are a refitted layer's
COLUMN_NAMES = f"{PREFIX}columns"  # a metadata key of the detector, from release 0.4.0 on
OUTPUT_TYPES = {
    "label": np.int32,
    "confidence": np.float32,
    "score": np.float32,
    "reject": np.bool_,
    "reason": np.int32,
}


def second(name: str) -> str:
    """The same tensor of the second look."""
    return f"{PREFIX}second/{name}"
