"""The self-test's images. docs/file-format.md gives the formula to other languages."""

import numpy as np

from demur.images.preparing import Pixels, Preparation


def synthetic_image(seed: int, preparation: Preparation) -> Pixels:
    """An 8 x 8 grid of colours, from integer arithmetic that any language can repeat."""
    cells = np.arange(8 * 8 * preparation.channels, dtype=np.uint32).reshape(8, 8, -1)
    mixed = (cells + np.uint32(seed * 1009 % 2**32)) * np.uint32(2654435761)
    mixed = (mixed ^ (mixed >> np.uint32(15))) * np.uint32(2246822519)
    colours = (mixed >> np.uint32(24)).astype(np.uint8)
    rows = np.arange(preparation.height) * 8 // preparation.height
    columns = np.arange(preparation.width) * 8 // preparation.width
    return np.ascontiguousarray(colours.take(rows, 0).take(columns, 1))
