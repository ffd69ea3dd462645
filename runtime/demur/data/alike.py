"""Find images that show one and the same thing, where nothing names their groups.

Distance is between thumbnails, in units of how far a small shift moves them: two images further
apart than that are different things, whatever the data. Nearness alone proves nothing, since
digits and boards are near too. But stills fill their space evenly, in no order. Frames of one thing
stand apart from the rest, or follow one another, far more often than chance allows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.data.folders import natural_order
from demur.data.linking import Indices, connected, united
from demur.errors import DemurError
from demur.images.decoding import from_array
from demur.images.preparing import Pixels

Sketch = NDArray[np.float32]  # a thumbnail, and last how far a shift moves it
_SIDE, _SHIFT = 6, 1 / 16
_NEAREST = 64
_STEPS = 2  # places in the order, within which two groups follow one another
_LEVELS = 2.0 ** np.arange(-4, -0.9, 0.5)  # of distance, at which clumps are looked for
_BY_CHANCE = 0.2  # the share of stills that may look like frames, in any one way
_BLOCK = 8192  # rows that are compared at least, in whole classes
_ADVICE = "name what they share with --group, or give --group '.*' if each stands alone"


@dataclass(frozen=True)
class Alike:
    groups: Indices  # with those that were known
    copies: Indices  # what was found with no help from the order
    doubtful: bool  # many images have a twin that is in another group
    known: int  # how many groups there are without these
    is_video: bool  # by the pixels alone

    def require_certainty(self) -> None:
        """A promise needs its groups."""
        if self.doubtful:
            raise DemurError(str(self.note))

    @property
    def note(self) -> str | None:
        count, images = int(self.groups.max()) + 1, len(self.groups)
        if self.doubtful:
            return (
                "Many of these images have a near twin, as shuffled video frames do, so they are "
                f"not independent, and their groups cannot be told. Please {_ADVICE}."
            )
        if count == self.known:
            return None
        return (
            f"Some of these {images:,} images are frames or copies of one thing, so they were put "
            f"into {count:,} groups. It is surer to {_ADVICE}."
        )


def are_grouped(groups: Indices) -> bool:
    """Whether most images share their group with another, as the frames of a video do."""
    return bool((np.unique(groups, return_counts=True)[1] == 1).sum() < len(groups) / 2)


def sketch(pixels: Pixels) -> Sketch:
    picture = from_array(pixels, bgr=False)

    def thumbnail(left: float, top: float) -> NDArray[np.float32]:
        shares = np.array([left, top, left + 1 - _SHIFT, top + 1 - _SHIFT])
        box = tuple((shares * (picture.size * 2)).tolist())
        small = picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box)
        return np.asarray(small, np.float32).ravel()

    own = thumbnail(0, 0)
    moved = np.linalg.norm([thumbnail(_SHIFT, 0) - own, thumbnail(0, _SHIFT) - own])
    return np.concatenate([own, [moved + 1]], axis=None).astype(np.float32)


def find_alike(
    sketches: Sequence[Sketch],
    labels: Indices,
    names: Sequence[str] = (),
    known: Indices | None = None,
) -> Alike:
    """Rows are taken to be in the order of filming, and so are their names. Either may not be."""
    x, count = np.array(sketches), len(labels)
    x[:, :-1] -= x[:, :-1].mean(0)
    nearest, distances = _nearest(x, labels)
    # Another class is another thing, but it still shows how crowded the space is.
    same = np.where(labels[nearest] == labels[:, None], distances, np.inf)
    groups = copies = _but_uniform_classes(_clumps(x, nearest, distances, same), labels)
    by_name = sorted(range(len(names)), key=lambda row: natural_order(names[row]))
    for places in [np.arange(count), *([np.argsort(by_name)] if by_name else [])]:
        runs = _runs(groups, places, labels, nearest, same)
        groups = groups if runs is groups else _without_scraps(runs, places, labels, x)
    known = np.arange(count) if known is None else known
    is_video, groups = are_grouped(groups), united(groups, known)

    # In a smooth cloud of any dimension, the first neighbour is as much nearer than the 16th as
    # that is, twice over, nearer than the 64th. A twin is nearer still.
    first, middle, last = np.log(distances[:, [0, 15, -1]].clip(1e-6, 1e6)).T
    twinned = (same[:, 0] < 1) & (middle - first > 2 * (last - middle) + 0.3)
    astray = twinned & (groups[nearest[:, 0]] != groups)
    doubtful = twinned.mean() > 2 * _BY_CHANCE and astray.mean() > _BY_CHANCE / 2
    return Alike(groups, copies, bool(doubtful), len(np.unique(known)), is_video)


def _distances(some: Sketch, others: Sketch) -> NDArray[np.float32]:
    a, b = some[:, :-1], others[:, :-1]
    squares = (a * a).sum(1)[:, None] - 2 * a @ b.T + (b * b).sum(1)
    return np.asarray(np.sqrt(np.maximum(squares, 0) / np.outer(some[:, -1], others[:, -1])))


def _blocks(labels: Indices) -> Iterator[Indices]:
    order, start = np.argsort(labels, kind="stable"), 0
    for end in np.cumsum(np.unique(labels, return_counts=True)[1]):
        if end == len(order) or min(end - start, len(order) - end) >= _BLOCK:
            yield order[start:end]
            start = end


def _nearest(x: Sketch, labels: Indices) -> tuple[Indices, NDArray[np.floating]]:
    """Each row's nearest others, in order. Where there are too few, the rest are infinitely far."""
    nearest = np.tile(np.arange(len(x))[:, None], _NEAREST)
    distances = np.full(nearest.shape, np.inf)
    for block in _blocks(labels):
        most = min(_NEAREST, len(block) - 1)
        for rows in np.array_split(block, 1 + len(block) ** 2 // 2**22):
            found = _distances(x[rows], x[block])
            found[rows[:, None] == block] = np.inf
            best = np.argpartition(found, most, 1)[:, :most]
            best = np.take_along_axis(best, np.take_along_axis(found, best, 1).argsort(1), 1)
            nearest[rows, :most] = block[best]
            distances[rows, :most] = np.take_along_axis(found, best, 1)
    return nearest, distances


def _clumps(
    x: Sketch, nearest: Indices, distances: NDArray[np.floating], same: NDArray[np.floating]
) -> Indices:
    """Sets that hang together at some distance, with nothing else within twice that."""
    alone, found = np.arange(len(x)), []
    for level in _LEVELS:
        rows, ranks = np.nonzero(same < level)
        sets = connected(rows, nearest[rows, ranks], len(x))
        rows, ranks = np.nonzero((distances < 2 * level) & (sets[nearest] != sets[:, None]))
        apart = ~np.isin(sets, sets[np.r_[rows, nearest[rows, ranks]]])
        for large in np.flatnonzero(np.bincount(sets, apart) > _NEAREST):  # it lists only its own
            inside = sets == large
            beyond = _distances(x[inside][:_NEAREST], x[~inside])
            apart[inside] = beyond.min(initial=np.inf) >= 2 * level
        found.append(np.where(apart, len(x) + sets, alone))
    clumps = united(*found)
    sizes = np.bincount(clumps)[clumps]
    if (sizes > 1).mean() > _BY_CHANCE:
        return clumps
    # Among stills, a few stand apart together by chance; many do not, nor do near-copies.
    return united(found[0], np.where(sizes > 8, len(x) + clumps, alone))


def _but_uniform_classes(clumps: Indices, labels: Indices) -> Indices:
    """Among stills, a class that is one clump is one that never varies, as an empty belt is."""
    classes, sizes = np.unique(labels, return_inverse=True)[1], np.bincount(clumps)[clumps]
    whole = sizes == np.bincount(classes)[classes]
    if 2 * len(set(classes[whole])) > classes.max() + 1 or (sizes[~whole] > 1).mean() > _BY_CHANCE:
        return clumps
    return united(np.where(whole, np.arange(len(clumps)), len(clumps) + clumps))


def _runs(
    groups: Indices, places: Indices, labels: Indices, nearest: Indices, same: NDArray[np.floating]
) -> Indices:
    """Each group joins its nearest, if that is next to it in its class's order. This goes on for as
    long as that is so for clearly more groups than chance would have it."""
    margin = _BY_CHANCE / 2  # once the order has shown itself, any clear lead will do
    while True:
        count = groups.max() + 1
        foreign = np.where(groups[nearest] != groups[:, None], same, np.inf)
        gaps, theirs = foreign.min(1), groups[nearest[np.arange(len(groups)), foreign.argmin(1)]]
        closest, firsts = (_least_of_each(groups, values) for values in (gaps, places))
        row = np.lexsort((places[firsts], labels[firsts]))
        asked = np.flatnonzero(np.isfinite(gaps[closest]))
        own, other = (np.argsort(row)[side] for side in (asked, theirs[closest[asked]]))
        near = np.abs(own - other) <= _STEPS
        classes = np.unique(labels[firsts], return_inverse=True)[1]
        chances = np.minimum(
            2 * _STEPS / np.maximum(np.bincount(classes)[classes[asked]] - 1, 1), 1
        )
        lead = near.sum() - chances.sum()
        if lead <= 4 * (chances @ (1 - chances)) ** 0.5 + margin * count:
            return groups
        # What lies between two frames of one thing shows it too.
        between = np.linspace(own[near], other[near], _STEPS + 1).round().astype(np.int64)
        groups = connected(row[between[:-1].ravel()], row[between[1:].ravel()], count)[groups]
        margin = 0


def _without_scraps(groups: Indices, places: Indices, labels: Indices, x: Sketch) -> Indices:
    """In a video, a few odd frames are not a thing of their own: they join the nearer side."""
    order, least = np.lexsort((places, labels)), np.median(np.bincount(groups)[groups]) / 2
    before, after = order[:-1], order[1:]
    steps = np.linalg.norm(x[before] - x[after], axis=1)
    while True:
        cuts = (groups[before] != groups[after]) & (labels[before] == labels[after])
        own, other = (
            groups[np.r_[a[cuts], b[cuts]]] for a, b in ((before, after), (after, before))
        )
        least_cuts = _least_of_each(own, np.tile(steps[cuts], 2))
        joining = least_cuts[np.bincount(groups)[own[least_cuts]] < least]
        if not len(joining):
            return groups
        groups = connected(own[joining], other[joining], groups.max() + 1)[groups]


def _least_of_each(groups: Indices, values: NDArray[np.number]) -> Indices:
    order = np.lexsort((values, groups))
    return order[np.unique(groups[order], return_index=True)[1]]
