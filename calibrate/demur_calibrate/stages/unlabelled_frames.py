"""`--unlabelled`: the frames that fine-tuning may learn from."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import pairwise_distances

from demur.data.image_set import ImageSet
from demur.images.preparing import Pixels
from demur.promises.promise import Mask
from demur_calibrate.activations.collection import Collection
from demur_calibrate.arrays import Features, finite_rows
from demur_calibrate.classifier.refitted import taps_of
from demur_calibrate.data.split import FIT
from demur_calibrate.data.unlabelled import read_unlabelled
from demur_calibrate.detectors.examples import Examples
from demur_calibrate.detectors.heads import Scaler

_FAMILIAR = 0.99  # the share of new labelled images that would be kept


def usable_unlabelled(
    sets: Sequence[ImageSet],
    given: Collection,
    labelled: Examples,
    group: str | None,
    progress: bool,
) -> tuple[Pixels | None, list[str]]:
    """Those that training may see, if there are any; and notes that count the rest."""
    if not sets:
        return None, []
    read = read_unlabelled(sets, given.images, group, progress)
    apart = read.without_held_out(given.images, given.split.parts != FIT, group)
    usable = apart[_are_familiar(given.harvest.run(apart), labelled)] if len(apart) else apart
    note = (
        f"Fine-tuning took {len(usable):,} of {len(read.images):,} distinct unlabelled images: "
        f"{len(read.images) - len(apart):,} may show the same thing as a held-out image, and "
        f"{len(apart) - len(usable):,} are unlike the labelled ones."
    )
    unnamed = sum(not named for named, _ in read.links)
    if group is not None and unnamed:
        note += (
            f" --group names no group for {unnamed:,}, so only their pixels were compared. "
            "If they show held-out objects, the promise is too kind."
        )
    if read.unreadable:
        note += f" Another {read.unreadable:,} could not be read."
    return (usable if len(usable) else None), [note]


def _are_familiar(features: Features, labelled: Examples) -> Mask:
    """Whose taps are as near to a labelled image's as those of another group usually are.

    Training would make the network sure of any stranger or dead frame that it was shown.
    """
    known, is_finite = taps_of(labelled.features), finite_rows(features)
    scaler = Scaler.of(known)
    between = pairwise_distances(scaler(known))
    between[labelled.group[:, None] == labelled.group] = np.inf
    limit = np.quantile(between.min(1), _FAMILIAR)
    own = scaler(np.where(is_finite[:, None], taps_of(features), 0))
    return np.asarray(is_finite & (pairwise_distances(own, scaler(known)).min(1) <= limit))
