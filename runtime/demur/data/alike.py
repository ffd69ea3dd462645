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
from demur.images.decoding import from_array
from demur.images.preparing import Pixels

Sketch = NDArray[np.float32]  # a thumbnail, and last how far a shift moves it
_SIDE = 6  # of a thumbnail, in pixels
_SHIFT = 1 / 16  # of an image's side
_NEAREST = 64  # neighbours that are listed for each image
_STEPS = 2  # places in the order, within which two groups follow one another
_LEVELS = 2.0 ** np.arange(-4, -0.9, 0.5)  # of distance, at which clumps are looked for
_BY_CHANCE = 0.2  # the share of stills that may look like frames, in any one way
_BLOCK = 8192  # rows that are compared at least, in whole classes
_ADVICE = "name what they share with --group, or give --group '.*' if each stands alone"


@dataclass(frozen=True)
class Alike:
    groups: Indices  # of each image: the groups that were found, joined with the known ones
    copies: Indices  # of each image: the groups that were found with no help from the order
    doubtful: bool  # many images have a twin that is in another group
    known: int  # how many groups were known before the search
    is_video: bool  # by the pixels alone

    @property
    def note(self) -> str | None:
        """What to tell the user; None if there is no doubt and no group was found."""
        count = int(self.groups.max()) + 1
        images = len(self.groups)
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
    """An image's flattened thumbnail and then its unit of distance: (6 * 6 * channels + 1,).

    The unit is how far the thumbnail moves when the image shifts right and when it shifts down. It
    has 1 added, so that a plain image has a unit too.
    """
    picture = from_array(pixels, bgr=False)

    def thumbnail(left: float, top: float) -> NDArray[np.float32]:
        shares = np.array([left, top, left + 1 - _SHIFT, top + 1 - _SHIFT])
        width, height = picture.size
        box = tuple((shares * (width, height, width, height)).tolist())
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
    """The groups of images that show one thing, joined with the `known` groups.

    Each argument has one entry for each image. The order of the rows, and then that of the names,
    is tried as the order of filming. Neither has to be it.
    """
    count = len(labels)
    x = np.array(sketches)
    x[:, :-1] -= x[:, :-1].mean(0)
    # These three have shape (images, _NEAREST). Another class is another thing, so it is infinitely
    # far in `same`. In `distances` it still shows how crowded the space is.
    nearest, distances = _nearest(x, labels)
    same = np.where(labels[nearest] == labels[:, None], distances, np.inf)
    copies = _but_uniform_classes(_clumps(x, nearest, distances, same), labels)

    orders = [np.arange(count)]  # each gives every image's place
    if len(names):
        by_name = sorted(range(len(names)), key=lambda row: natural_order(names[row]))
        orders.append(np.argsort(by_name))
    groups = copies
    for places in orders:
        runs = _runs(groups, places, labels, nearest, same)
        if runs is not groups:
            groups = _without_scraps(runs, places, labels, x)
    is_video = are_grouped(groups)
    known = np.arange(count) if known is None else known
    groups = united(groups, known)

    twinned = _has_twin(distances, same)
    astray = twinned & (groups[nearest[:, 0]] != groups)
    doubtful = twinned.mean() > 2 * _BY_CHANCE and astray.mean() > _BY_CHANCE / 2
    return Alike(groups, copies, bool(doubtful), len(np.unique(known)), is_video)


def _has_twin(distances: NDArray[np.floating], same: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Which images have a first neighbour of their class that is far nearer than chance allows.

    In a smooth cloud of dimension D, the kth neighbour's distance d_k grows as k^(1 / D). So for
    any D, log(d_16 / d_1) = 2 log(d_64 / d_16). A twin is nearer than that, and within one shift.
    """
    log_1st, log_16th, log_64th = np.log(distances[:, [0, 15, -1]].clip(1e-6, 1e6)).T
    return np.asarray((same[:, 0] < 1) & (log_16th - log_1st > 2 * (log_64th - log_16th) + 0.3))


def _distances(some: Sketch, others: Sketch) -> NDArray[np.float32]:
    """|a - b| / sqrt(unit_a unit_b) for each pair of sketches, of shape (some, others)."""
    a, b = some[:, :-1], others[:, :-1]
    squares = (a * a).sum(1)[:, None] - 2 * a @ b.T + (b * b).sum(1)
    return np.asarray(np.sqrt(np.maximum(squares, 0) / np.outer(some[:, -1], others[:, -1])))


def _blocks(labels: Indices) -> Iterator[Indices]:
    """The rows in blocks of whole classes, each of at least `_BLOCK` rows if there are so many."""
    order = np.argsort(labels, kind="stable")
    start = 0
    for end in np.cumsum(np.unique(labels, return_counts=True)[1]):
        if end == len(order) or min(end - start, len(order) - end) >= _BLOCK:
            yield order[start:end]
            start = end


def _nearest(x: Sketch, labels: Indices) -> tuple[Indices, NDArray[np.floating]]:
    """Each row's nearest neighbours in its block, and their distances: both (images, _NEAREST).

    The nearest comes first. Where there are too few, the rest are the row itself, infinitely far.
    """
    nearest = np.tile(np.arange(len(x))[:, None], _NEAREST)
    distances = np.full(nearest.shape, np.inf)
    for block in _blocks(labels):
        most = min(_NEAREST, len(block) - 1)
        batches = 1 + len(block) ** 2 // 2**22  # of about four million distances each
        for rows in np.array_split(block, batches):
            found = _distances(x[rows], x[block])
            found[rows[:, None] == block] = np.inf
            best = np.argpartition(found, most, 1)[:, :most]
            nearest_first = np.take_along_axis(found, best, 1).argsort(1)
            best = np.take_along_axis(best, nearest_first, 1)
            nearest[rows, :most] = block[best]
            distances[rows, :most] = np.take_along_axis(found, best, 1)
    return nearest, distances


def _clumps(
    x: Sketch, nearest: Indices, distances: NDArray[np.floating], same: NDArray[np.floating]
) -> Indices:
    """Each image's clump: its single-linkage cluster at any distance of `_LEVELS`, if nothing else
    is within twice that distance. An image in no clump has a number of its own."""
    by_level = []
    for level in _LEVELS:
        rows, ranks = np.nonzero(same < level)
        clusters = connected(rows, nearest[rows, ranks], len(x))
        rows, ranks = np.nonzero((distances < 2 * level) & (clusters[nearest] != clusters[:, None]))
        crowded = clusters[np.r_[rows, nearest[rows, ranks]]]
        apart = ~np.isin(clusters, crowded)
        # A large cluster's lists of neighbours may hold only its own images, so measure again.
        for large in np.flatnonzero(np.bincount(clusters, apart) > _NEAREST):
            inside = clusters == large
            beyond = _distances(x[inside][:_NEAREST], x[~inside])
            apart[inside] = beyond.min(initial=np.inf) >= 2 * level
        by_level.append(_grouped_only_where(apart, clusters))
    clumps = united(*by_level)
    sizes = np.bincount(clumps)[clumps]
    if (sizes > 1).mean() > _BY_CHANCE:
        return clumps
    # These are stills, of which a few may clump by chance. Keep only near-copies and large clumps.
    return united(by_level[0], _grouped_only_where(sizes > 8, clumps))


def _grouped_only_where(kept: NDArray[np.bool_], groups: Indices) -> Indices:
    """Group numbers, with gaps, in which every row that is not `kept` stands alone."""
    return np.where(kept, len(groups) + groups, np.arange(len(groups)))


def _but_uniform_classes(clumps: Indices, labels: Indices) -> Indices:
    """The clumps, with any that is a whole class split into single images, if the rest are stills.

    Among stills, such a class is one that never varies, as an empty belt is.
    """
    classes = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(clumps)[clumps]
    is_whole_class = sizes == np.bincount(classes)[classes]
    most_classes_are_clumps = 2 * len(set(classes[is_whole_class])) > classes.max() + 1
    if most_classes_are_clumps or (sizes[~is_whole_class] > 1).mean() > _BY_CHANCE:
        return clumps
    return united(_grouped_only_where(~is_whole_class, clumps))


def _runs(
    groups: Indices, places: Indices, labels: Indices, nearest: Indices, same: NDArray[np.floating]
) -> Indices:
    """The groups, each joined to its nearest if that is within `_STEPS` in its class's order.

    Joining repeats while such pairs outnumber those of a random order by four standard deviations.
    If they never do, the result is the `groups` object itself.
    """
    margin = _BY_CHANCE / 2  # a further lead, as a share of the groups, for the first round only
    while True:
        count = groups.max() + 1
        asking, partners = _nearest_groups(groups, nearest, same)
        first_rows = _least_of_each(groups, places)
        in_order = np.lexsort((places[first_rows], labels[first_rows]))  # by class, then by place
        position = np.argsort(in_order)
        own, other = position[asking], position[partners]
        near = np.abs(own - other) <= _STEPS

        classes = np.unique(labels[first_rows], return_inverse=True)[1]
        others_in_class = np.maximum(np.bincount(classes)[classes[asking]] - 1, 1)
        chances = np.minimum(2 * _STEPS / others_in_class, 1)  # of being near, in a random order
        standard_deviation = (chances @ (1 - chances)) ** 0.5
        if near.sum() - chances.sum() <= 4 * standard_deviation + margin * count:
            return groups
        # What lies between two frames of one thing shows it too.
        between = np.linspace(own[near], other[near], _STEPS + 1).round().astype(np.int64)
        chains = in_order[between]  # of groups, (_STEPS + 1, pairs)
        groups = connected(chains[:-1].ravel(), chains[1:].ravel(), count)[groups]
        margin = 0


def _nearest_groups(
    groups: Indices, nearest: Indices, same: NDArray[np.floating]
) -> tuple[Indices, Indices]:
    """The groups that list a neighbour in another group of their class, and each one's nearest."""
    foreign = np.where(groups[nearest] != groups[:, None], same, np.inf)
    gaps = foreign.min(1)
    neighbours = nearest[np.arange(len(groups)), foreign.argmin(1)]
    closest_rows = _least_of_each(groups, gaps)
    found = np.flatnonzero(np.isfinite(gaps[closest_rows]))
    return found, groups[neighbours[closest_rows[found]]]


def _without_scraps(groups: Indices, places: Indices, labels: Indices, x: Sketch) -> Indices:
    """The groups, with each small one joined to the more alike of those beside it in the order.

    In a video, a few odd frames are not a thing of their own. Small is under half the median size.
    """
    least_size = np.median(np.bincount(groups)[groups]) / 2
    order = np.lexsort((places, labels))
    before, after = order[:-1], order[1:]
    steps = np.linalg.norm(x[before] - x[after], axis=1)
    while True:
        cuts = (groups[before] != groups[after]) & (labels[before] == labels[after])
        # Each cut is listed twice, once from either side.
        own = groups[np.r_[before[cuts], after[cuts]]]
        other = groups[np.r_[after[cuts], before[cuts]]]
        gentlest_cuts = _least_of_each(own, np.tile(steps[cuts], 2))
        joining = gentlest_cuts[np.bincount(groups)[own[gentlest_cuts]] < least_size]
        if not len(joining):
            return groups
        groups = connected(own[joining], other[joining], groups.max() + 1)[groups]


def _least_of_each(groups: Indices, values: NDArray[np.number]) -> Indices:
    """The row with the least value in each group, in the order of the groups' numbers."""
    order = np.lexsort((values, groups))
    return order[np.unique(groups[order], return_index=True)[1]]
