"""The kinds of array that calibration passes on, and their bytes as an .npz with no pickle."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


Features = dict[str, NDArray[Any]]


def joined(batches: Sequence[Features]) -> Features:
    shared = [name for name in batches[0] if all(name in batch for batch in batches)]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in shared}


def finite_rows(features: Features) -> NDArray[np.bool_]:
    """Which images have only finite values, in every one of these matrices."""
    return np.asarray(np.all([np.isfinite(values).all(1) for values in features.values()], 0))


def npz_bytes(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    return content.getvalue()


def npz_arrays(content: bytes) -> dict[str, NDArray[Any]]:
    with np.load(io.BytesIO(content), allow_pickle=False) as stored:
        return dict(stored)
