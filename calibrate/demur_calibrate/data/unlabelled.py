"""`--unlabelled`: a sample of frames that nobody labelled, without those of a held-out thing.

A network that had trained on other frames of a held-out object would know it better than a new one,
and the promise would be too kind.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.data.alike import distances_between, find_alike, sketch
from demur.data.group_names import group_names
from demur.data.image_set import ImageSet
from demur.data.linking import Indices, linked, united
from demur.data.text import header_key
from demur.errors import DemurError, ImageError
from demur.format.fingerprints import fingerprint
from demur.images.preparing import Pixels, prepare
from demur.promises.promise import Mask
from demur_calibrate.data.catalogue import Catalogue, in_parallel
from demur_calibrate.progress import progress_bar

MOST_UNLABELLED = 3000  # a run has time to see each about twice
# An image may show the same thing as a held-out one if its distance from that is under this share
# of any other thing's. Up to it, few unrelated stills are left out.
_NEARER = 0.7
_BLOCK = 1024  # held-out images that are compared at once
Link = tuple[str, str]  # an image's group by --group, and by its set's own form; or ""


@dataclass(frozen=True)
class Unlabelled:
    images: Pixels
    links: list[Link]
    unreadable: int

    def without_held_out(self, given: Catalogue, held_out: Mask, group: str | None) -> Pixels:
        """The distinct images that show no held-out thing, by name or by their pixels."""
        entries = np.flatnonzero(held_out)
        theirs = {given.fingerprints[entry] for entry in entries}
        their_groups = _groups_of(given, entries, group)
        fingerprints = [*map(fingerprint, self.images)]
        sketches = np.array([*map(sketch, self.images)])
        is_shown = _is_near(sketches, given, entries)
        is_shown |= [value in theirs for value in fingerprints]
        is_shown |= [not their_groups.isdisjoint(enumerate(link)) for link in self.links]

        # A whole video may show many things, so its frames are grouped by their pixels.
        runs = find_alike([*sketches], np.zeros(len(sketches), np.int64)).groups
        things = united(runs, linked(fingerprints, [named for named, _ in self.links]))
        return np.asarray(self.images[~np.isin(things, things[is_shown])])


def read_unlabelled(
    sets: Sequence[ImageSet], given: Catalogue, group: str | None, progress: bool
) -> Unlabelled:
    """Evenly spaced through all the sets, and in their order. A repeated picture counts once."""
    places = [(index, row) for index, images in enumerate(sets) for row in range(len(images))]
    chosen = np.unique(np.linspace(0, len(places) - 1, MOST_UNLABELLED).round().astype(int))
    # The name of a column is no pattern, for a set that lacks that column.
    column = header_key(group or "")
    is_column = column in given.data.images.columns
    links = [
        _links(one, None if is_column and column not in one.columns else group) for one in sets
    ]
    unreadable = 0
    found: dict[bytes, tuple[Pixels, Link]] = {}
    with progress_bar("Reading unlabelled images", len(chosen), progress) as bar:
        for index, row in (places[at] for at in chosen):
            try:
                pixels = prepare(sets[index].read(row), given.preparation)
                found.setdefault(fingerprint(pixels), (pixels, links[index][row]))
            except ImageError:
                unreadable += 1
            bar.update()
    if not found:
        raise DemurError("No image of --unlabelled can be read. Check the files' paths.")
    pictures, their_links = zip(*found.values(), strict=True)
    return Unlabelled(np.stack(pictures), [*their_links], unreadable)


def _links(images: ImageSet, group: str | None) -> list[Link]:
    own = images.groups or [""] * len(images)
    return list(zip(group_names(images, group, required=False), own, strict=True))


def _groups_of(given: Catalogue, entries: Indices, group: str | None) -> set[tuple[int, str]]:
    """Each name of these entries' groups, after its place in a Link."""
    links, names = [_links(images, group) for _, images in given.sets], set[tuple[int, str]]()
    for entry in entries:
        named, own = links[given.set_of[entry]][given.row_of[entry]]
        # Unlabelled images lie in no class folder, which a pattern may have taken in.
        class_folder = given.name(entry).partition("/")[0]
        names |= {(0, named), (0, named.removeprefix(f"{class_folder}/")), (1, own)}
    return {(place, name) for place, name in names if name}


def _is_near(sketches: np.ndarray, given: Catalogue, held_out: Indices) -> Mask:
    """Which sketches are much nearer to a held-out image than any given image of another group."""
    entries = range(len(given.labels))
    known = np.array([*in_parallel(lambda entry: sketch(given.pixels(entry)), entries)])
    is_near = np.zeros(len(sketches), bool)
    for block in np.array_split(held_out, 1 + len(held_out) // _BLOCK):
        is_another = given.groups[block, None] != given.groups
        reach = np.where(is_another, distances_between(known[block], known), np.inf).min(
            1, keepdims=True
        )
        is_near |= (distances_between(known[block], sketches) <= _NEARER * reach).any(0)
    return is_near
