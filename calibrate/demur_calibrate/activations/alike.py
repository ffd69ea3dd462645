"""Find images that are not independent, from their activations: video frames and near-copies.

Distances are compared within a class, as shares of that class's usual distance. So classes stored
one after another do not look like video, nor does a class whose images are all alike.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors

from demur_calibrate.arrays import Indices
from demur_calibrate.data.groups import connected

_FEWEST, _FEWEST_FOR_CLUMPS = 8, 30  # images of a class
_NEAR_COPY, _SURE, _CLOSE = 0.04, 0.25, 0.5
_SAME_RUN = {1: 0.6, 2: 0.55, 3: 0.55}  # for frames so many apart
_NEAREST, _LARGEST_CLUMP = 8, 25
# How many nearest to join, by their usual distance: stills that vary in only one or two ways lie
# very near, and need more links to form one piece.
_JOINED = {0.1: 2, 0.02: 3, 0.0: _NEAREST}
NEAR_COPIES = "near-copies"
Pairs = tuple[Indices, Indices]


class _Class:
    """Some rows of the activations, with each one's usual distance from the others."""

    def __init__(self, x: NDArray[np.floating], rows: Indices) -> None:
        self.rows, self._x = rows, x[rows]
        self._sample = np.random.default_rng(0).permutation(len(rows))[:128]
        to_sample = pairwise_distances(self._x, self._x[self._sample])
        self._scale = np.sqrt(np.quantile(to_sample, 0.75, 1) + 1e-12)
        self.spread = float(np.median(self._scale) ** 2)
        close = to_sample < _CLOSE * np.outer(self._scale, self._scale[self._sample])
        self.close_by_chance = (close.sum() - len(self._sample)) / (close.size - len(self._sample))
        search = NearestNeighbors(n_neighbors=min(_NEAREST, len(rows) - 1), algorithm="brute")
        distances, self.nearest = search.fit(self._x).kneighbors()
        self.nearness = distances / (self._scale[:, None] * self._scale[self.nearest])

    def neighbours(
        self, order: Indices, step: int
    ) -> tuple[Indices, Indices, NDArray[np.floating]]:
        """Images `step` apart in this order, and how far apart they look."""
        own = np.argsort(order[self.rows], kind="stable")
        first, second = own[:-step], own[step:]
        distances = np.linalg.norm(self._x[first] - self._x[second], axis=1)
        return (
            self.rows[first],
            self.rows[second],
            distances / (self._scale[first] * self._scale[second]),
        )

    def near_copies(self) -> Pairs:
        """Tight sets that stand apart. Stills that vary in few ways are near, but not apart."""
        first, rank = np.nonzero(self.nearness < _NEAR_COPY)
        second = self.nearest[first, rank]
        numbers = connected(first, second, len(self.rows))
        apart = np.zeros(len(self.rows), bool)
        for number in np.unique(numbers[first]):
            inside = numbers == number
            distances = np.linalg.norm(self._x - self._x[inside].mean(0), axis=1)
            apart[number] = (
                not inside.all() and distances[~inside].min() > 3 * distances[inside].max()
            )
        return self.rows[first[apart[numbers[first]]]], self.rows[second[apart[numbers[first]]]]


def alike_pairs(x: NDArray[np.floating], labels: Indices, names: Sequence[str]) -> dict[str, Pairs]:
    """Pairs of rows that belong in one group, by what shows it."""
    x = (x - x.mean(0)) / (x.std(0) + 0.1 * x.std(0).mean() + 1e-12)
    counts = np.bincount(labels)
    classes = [
        _Class(x, np.flatnonzero(labels == label)) for label in np.flatnonzero(counts >= _FEWEST)
    ]
    rare = np.flatnonzero(counts[labels] < _FEWEST)
    copies = _near_copies(classes + ([_Class(x, rare)] if len(rare) >= _FEWEST else []))
    found = {NEAR_COPIES: _joined([copies, _one_thing_a_class(x, classes)])}
    by_name = sorted(
        range(len(names)), key=lambda row: re.sub(r"\d+", lambda n: n[0].zfill(20), names[row])
    )
    orders = np.arange(len(names)), np.argsort(by_name)
    if order_shows := [order for order in orders if _is_video(classes, order)]:
        found["neighbouring video frames"] = _runs(classes, order_shows[0])
    elif _is_clumped(classes, len(x)):
        found["shuffled video frames"] = _clumps(classes)
    return {what: pairs for what, pairs in found.items() if len(pairs[0])}


def _joined(pairs: Iterable[Pairs]) -> Pairs:
    first, second = np.concatenate([np.zeros((2, 0), np.int64), *map(np.array, pairs)], 1)
    return first, second


def _component_sizes(first: Indices, second: Indices, count: int) -> Indices:
    numbers = connected(first, second, count)
    return np.bincount(numbers)[numbers]


def _near_copies(classes: Sequence[_Class]) -> Pairs:
    return _joined(one.near_copies() for one in classes)


def _one_thing_a_class(x: NDArray[np.floating], classes: Sequence[_Class]) -> Pairs:
    """One class that never varies may be an empty belt. Where most do not, each is one shot."""
    usual = _Class(x, np.random.default_rng(0).permutation(len(x))[:256]).spread
    still = [one.rows for one in classes if one.spread < 2 * _NEAR_COPY * usual]
    return _joined((rows[:-1], rows[1:]) for rows in still if 2 * len(still) > len(classes))


def _is_video(classes: Sequence[_Class], order: Indices) -> bool:
    """Neighbours are alike, and grow apart. Stills stored by product are only alike."""
    if not classes:
        return False
    next_to, later = (
        np.concatenate([one.neighbours(order, step)[2] for one in classes]) for step in (1, 4)
    )
    close, by_chance = next_to < _CLOSE, sum(one.close_by_chance * len(one.rows) for one in classes)
    if close.sum() <= 1.5 * by_chance + 0.05 * len(close) + 10:
        return False
    share = close.mean() / 2  # the middle of the close ones
    return bool(np.quantile(later, share) > 1.15 * np.quantile(next_to, share))


def _runs(classes: Sequence[_Class], order: Indices) -> Pairs:
    """Two like runs in a row would join by chance, so a weak link makes no unusually long one."""
    links = [
        (first[apart < limit], second[apart < limit], apart[apart < limit])
        for one in classes
        for step, limit in _SAME_RUN.items()
        for first, second, apart in [one.neighbours(order, step)]
    ]
    first, second, apart = map(np.concatenate, zip(*links, strict=True))
    sizes = _component_sizes(first, second, len(order))
    return _strongest_first(first, second, apart, 1.5 * np.median(sizes[sizes > 1]), _SURE)


def _is_clumped(classes: Sequence[_Class], total: int) -> bool:
    """Joined to their nearest few, a class's stills form one piece, and its frames many."""
    in_clumps = 0
    for one in classes:
        if (count := len(one.rows)) >= _FEWEST_FOR_CLUMPS:
            few = next(n for near, n in _JOINED.items() if np.median(one.nearness[:, 0]) >= near)
            sizes = _component_sizes(
                np.arange(count).repeat(few), one.nearest[:, :few].ravel(), count
            )
            in_clumps += int((sizes <= min(100, count / 2)).sum())
    return in_clumps > 0.6 * total


def _clumps(classes: Sequence[_Class]) -> Pairs:
    """Chance links would chain a whole class, so a clump has a largest size."""
    links = [
        (one.rows.repeat(3), one.rows[one.nearest[:, :3].ravel()], one.nearness[:, :3].ravel())
        for one in classes
    ]
    first, second, apart = map(np.concatenate, zip(*links, strict=True))
    close = apart < _CLOSE
    return _strongest_first(first[close], second[close], apart[close], _LARGEST_CLUMP, _NEAR_COPY)


def _strongest_first(
    first: Indices, second: Indices, apart: NDArray[np.floating], largest: float, sure: float
) -> Pairs:
    """The links that are under `sure`, and those others that make no group larger than this."""
    groups, kept = DisjointSet({*first.tolist(), *second.tolist()}), []
    for at in np.argsort(apart, kind="stable"):
        ends = int(first[at]), int(second[at])
        if (apart[at] < sure or sum(map(groups.subset_size, ends)) <= largest) and groups.merge(
            *ends
        ):
            kept.append(at)
    return first[kept], second[kept]
