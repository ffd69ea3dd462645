"""Judge the same images with an older guard, and compare."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur.data.image_set import OOD_LABEL, ImageSet
from demur.data.labels import class_indices
from demur.errors import DemurError
from demur.format.card import Card
from demur.guard import Guard
from demur_calibrate.data.catalogue import Catalogue, catalogue
from demur_calibrate.families.family import Family
from demur_calibrate.figures.paired import Compared, Side, compare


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
    named = [(kind, _with_one_truth(data, new.card, card)) for kind, data in sets]
    own = catalogue(named, card.preparation, card.classes, card.class_aliases, ".*", progress)
    if not np.array_equal(own.row_of, images.row_of):
        raise DemurError(
            "The two guards can read different images. Remove those that were skipped."
        )
    return replace(own, groups=images.groups, surplus=images.surplus)


def _with_one_truth(data: ImageSet, new: Card, old: Card) -> ImageSet:
    """Labels mean what they do to the new guard. A number would follow each guard's own order."""
    unnamed = old.classes == tuple(map(str, range(len(old.classes))))
    numbers = [str(label).isdigit() for label in data.labels or ()]
    if (
        not any(numbers)
        or old.classes == new.classes
        or (unnamed and {*new.classes} != {*old.classes})
    ):
        return data
    indices = class_indices(data, new.classes, new.class_aliases)
    names = [new.classes[index] if index >= 0 else OOD_LABEL for index in indices]
    if all(name.isdigit() for name in new.classes) and not {*names} & {*old.classes}:
        return data  # the new guard names no class, so only the order can match
    return replace(data, labels=names, class_names=None)


def comparison(
    new: Side, old: Side, images: Catalogue, families: Sequence[Family], name: str
) -> Compared:
    def image(family: int, position: int) -> str:
        return images.name(families[family].sources[position])

    return {"guard": name, **compare(new, old, len(images.sets), image)}
