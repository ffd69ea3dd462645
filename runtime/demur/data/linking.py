"""Number the sets of rows that are linked, directly or through others."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def connected(first: Indices, second: Indices, count: int) -> Indices:
    """Each pair of rows is a link. Sets are numbered in the order of their first rows."""
    roots = np.arange(count)
    while (apart := roots[first] != roots[second]).any():
        first, second = first[apart], second[apart]
        ends = roots[first], roots[second]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]


def linked(fingerprints: Sequence[bytes], *columns: Sequence[Hashable]) -> Indices:
    """Identical images are linked, and so are those with the same filled cell in any column."""
    seen: dict[Hashable, int] = {}
    pairs = [
        (row, seen.setdefault((column, cell), row))
        for row, cells in enumerate(zip(fingerprints, *columns, strict=True))
        for column, cell in enumerate(cells)
        if cell
    ]
    first, second = np.array(pairs, np.int64).reshape(-1, 2).T
    return connected(first, second, len(fingerprints))


def united(*groupings: Indices) -> Indices:
    """Rows that share a number in any of these are linked."""
    firsts = [rows[own] for _, rows, own in (np.unique(g, True, True) for g in groupings)]
    count = len(groupings[0])
    return connected(np.tile(np.arange(count), len(firsts)), np.concatenate(firsts), count)
