"""The tensors by which the stored classifier and detector join. They are part of the format."""

import numpy as np

from demur_calibrate.graph.builder import PREFIX

TENSOR = f"{PREFIX}tensor"


PENULTIMATE, DEPTHS, UNCERTAINTY = (
    f"{PREFIX}tap/{name}" for name in ("penultimate", "depths", "uncertainty")
)


OUTPUT_TYPES = {
    "label": np.int32,
    "confidence": np.float32,
    "score": np.float32,
    "reject": np.bool_,
    "reason": np.int32,
}
PIXELS = f"{PREFIX}pixels"  # the input as floats, not yet normalised
FRAME = f"{PREFIX}tap/frame"
