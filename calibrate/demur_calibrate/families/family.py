"""Families: seeded recipes that turn entries of the catalogue into images to harvest."""

import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from demur.errors import require_choice
from demur.images.preparing import Pixels
from demur_calibrate.arrays import Indices
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.families.cameras import CHANGES, any_change
from demur_calibrate.families.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from demur_calibrate.families.synthetic_ood import OOD_RECIPES, synthetic_ood
from demur_calibrate.figures.outcomes import CHANGED, DATA, GIVEN, SYNTHETIC_OOD

# Not families of errors, but `--skip` turns them off in the same way.
DEAD_FRAMES, CAMERAS, INPUT_CHECK = "dead-frames", "camera-changes", "input-check"
Draw = Callable[[Generator], tuple[Indices, Indices]]


@dataclass(frozen=True)
class Family:
    name: str
    kind: str
    member: str  # the member of `bank` that learns it
    sources: Indices
    partners: Indices  # a second entry that each image draws on; else its source again
    render: Callable[[int], Pixels]  # the image at a position; for an attack, its source
    attack: Callable[[Pixels, Indices], Pixels] | None = None  # of images and their positions
    recipe: str = ""  # whatever else decides the images
    only_fitted: bool = False  # no figure counts these
    stops: tuple[int, ...] = ()  # the lengths at which making it may end early

    def up_to(self, stop: int) -> "Family":
        """Its images before one of its stops; past the last, all of them."""
        end = self.stops[stop] if stop < len(self.stops) else None
        return replace(self, sources=self.sources[:end], partners=self.partners[:end])

    def severities(self) -> Indices:
        graded = self.name in CORRUPTIONS
        return (np.arange(len(self.sources)) % SEVERITIES + 1) * graded


def generator(seed: int, name: str, position: int = -1) -> Generator:
    """A stream of its own for each family and image, so that none depends on the others."""
    return np.random.default_rng([seed, zlib.crc32(name.encode()), position + 1])


def given_families(images: Catalogue) -> list[Family]:
    """The user's own sets, as they are. The first is DATA."""

    def family(index: int, kind: str) -> Family:
        entries = images.entries(index)
        name = kind if index == DATA else GIVEN + kind
        member = kind if kind in ("ood", "misclassified") else name
        return Family(
            name,
            kind,
            member,
            entries,
            entries,
            lambda at: images.pixels(entries[at]),
            only_fitted=images.is_only_fitted(index),
        )

    return [family(index, kind) for index, (kind, _) in enumerate(images.sets)]


def corruption_family(images: Catalogue, name: str, draw: Draw, seed: int) -> Family:
    sources, _ = draw(generator(seed, name))

    def render(at: int) -> Pixels:
        rng = generator(seed, name, at)
        return corrupt(images.pixels(sources[at]), name, at % SEVERITIES + 1, rng)

    return Family(name, "corrupted", "corrupted", sources, sources, render)


def synthetic_ood_family(images: Catalogue, name: str, draw: Draw, seed: int) -> Family:
    sources, partners = draw(generator(seed, name))

    def render(at: int) -> Pixels:
        pair = images.pixels(sources[at]), images.pixels(partners[at])
        return synthetic_ood(*pair, name, generator(seed, name, at))

    return Family(name, SYNTHETIC_OOD, SYNTHETIC_OOD, sources, partners, render)


def camera_families(images: Catalogue, sources: Indices, seed: int) -> list[Family]:
    """The same images after each harmless change."""

    def family(name: str) -> Family:
        def render(at: int) -> Pixels:
            return CHANGES[name](images.pixels(sources[at]), generator(seed, name, at))

        return Family(name, CHANGED, CHANGED, sources, sources, render)

    return [family(name) for name in CHANGES]


def through_cameras(family: Family, chosen: NDArray[np.bool_], seed: int) -> Family:
    """With some harmless change to the images at the chosen positions, before any attack."""

    def render(at: int) -> Pixels:
        pixels = family.render(at)
        return (
            any_change(pixels, generator(seed, CAMERAS + family.name, at)) if chosen[at] else pixels
        )

    return replace(
        family, render=render, recipe=family.recipe + np.packbits(chosen).tobytes().hex()
    )


def drawing_from(*shares: tuple[Indices, int]) -> Draw:
    """So many entries from each pool, none twice until the pool is used up, and a partner for
    each from the same pool."""

    def draw(rng: Generator) -> tuple[Indices, Indices]:
        def sample() -> Indices:
            picks = [np.resize(rng.permutation(pool), count) for pool, count in shares if len(pool)]
            return np.concatenate(picks)

        return sample(), sample()

    return draw


def skipped_kinds(left: Collection[str], attacks: Collection[str]) -> tuple[str, ...]:
    made = {SYNTHETIC_OOD: {*OOD_RECIPES}, "corrupted": {*CORRUPTIONS}, "adversarial": {*attacks}}
    return tuple(kind for kind, names in made.items() if names.isdisjoint(left))


def unskipped(skip: Collection[str], attacks: Collection[str]) -> set[str]:
    """The families left. `skip` may name a family, a group of corruptions, or a kind."""
    left = {*CORRUPTIONS, *OOD_RECIPES, *attacks, DEAD_FRAMES, CAMERAS, INPUT_CHECK}
    covered = {name: {name} for name in sorted(left)}
    for name, corruption in CORRUPTIONS.items():
        covered.setdefault(corruption.group, set()).add(name)
    covered |= {"corrupted": set(CORRUPTIONS), "adversarial": set(attacks)}
    covered |= {"ood": set(OOD_RECIPES), SYNTHETIC_OOD: set(OOD_RECIPES)}
    for name in skip:
        require_choice("--skip", name.replace("_", "-"), covered)
        left -= covered[name.replace("_", "-")]
    return left
