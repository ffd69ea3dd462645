"""Judge the same images with an older guard, and compare."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur.data.image_set import ImageSet
from demur.errors import DemurError
from demur.guard import Guard
from demur.promises.intervals import Figure
from demur_calibrate.data.catalogue import Catalogue, catalogue
from demur_calibrate.families.family import Family
from demur_calibrate.figures.paired import Side, compare


def catalogue_for(
    old: Guard,
    new: Guard,
    images: Catalogue,
    sets: Sequence[tuple[str, ImageSet]],
    progress: bool,
) -> Catalogue:
    """The same images in the same groups, as the old guard prepares and numbers them."""
    card = old.card
    if (card.preparation, card.classes) == (new.card.preparation, new.card.classes):
        return images
    own = catalogue(sets, card.preparation, card.classes, card.class_aliases, None, progress)
    if not np.array_equal(own.row_of, images.row_of):
        raise DemurError(
            "The two guards can read different images. Remove those that were skipped."
        )
    return replace(own, groups=images.groups)


def comparison(
    new: Side, old: Side, images: Catalogue, families: Sequence[Family], name: str
) -> Figure:
    def image(family: int, position: int) -> str:
        return images.name(families[family].sources[position])

    return {"guard": name, **compare(new, old, len(images.sets), image)}
