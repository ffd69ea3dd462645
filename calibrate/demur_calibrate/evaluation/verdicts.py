"""Judge new images with an exported guard, through the runtime."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from demur.errors import DemurError
from demur.format.fingerprints import overlap_warning
from demur.guard import Guard
from demur_calibrate.activations.collection import scored_rows
from demur_calibrate.data.catalogue import Catalogue, in_parallel
from demur_calibrate.families.corruptions import CORRUPTIONS
from demur_calibrate.families.family import (
    CAMERAS,
    Family,
    camera_families,
    corruption_family,
    drawing_from,
    generator,
    given_families,
)
from demur_calibrate.figures.outcomes import DATA, GOOD, IGNORED
from demur_calibrate.figures.scored import Scored
from demur_calibrate.progress import progress_bar

_BATCH = 64
_FEWEST_CORRUPTED, _MOST_CORRUPTED = 50, 500  # of each corruption
_MOST_CHANGED = 1000  # of each change of camera


def warn_of(seen: Sequence[tuple[Catalogue, bytes]]) -> list[str]:
    """What would spoil the figures. It is told at once, since judging takes long.

    `seen` has, for each guard, the images as it prepares them and the fingerprints in its card.
    """
    overlaps = [overlap_warning(known, prepared.fingerprints) for prepared, known in seen]
    images = seen[0][0]
    notes = [*dict.fromkeys(filter(None, overlaps)), *images.notes, *images.data.disputes]
    if any(map(images.is_biased, range(len(images.sets)))):
        notes.append(
            "Some of these frames were kept for their scores. They are a biased sample, so these "
            "figures are not the stream's, and say nothing of the promise."
        )
    for note in notes:
        warnings.warn(note, stacklevel=4)
    return notes


def families_of(images: Catalogue, wanted: set[str], seed: int) -> list[Family]:
    made = _corruptions(images, wanted, seed) + _camera_changes(images, wanted, seed)
    return given_families(images) + made


def _corruptions(images: Catalogue, wanted: set[str], seed: int) -> list[Family]:
    count = int(np.clip(len(images.entries(DATA)) // 7, _FEWEST_CORRUPTED, _MOST_CORRUPTED))
    draw = drawing_from((images.with_class, count))
    return [
        corruption_family(images, name, draw, abs(seed)) for name in CORRUPTIONS if name in wanted
    ]


def _camera_changes(images: Catalogue, wanted: set[str], seed: int) -> list[Family]:
    sources = generator(abs(seed), CAMERAS).permutation(images.entries(DATA))[:_MOST_CHANGED]
    return camera_families(images, sources, abs(seed)) if CAMERAS in wanted else []


def judge(guard: Guard, images: Catalogue, families: list[Family], progress: bool) -> Scored:
    kinds, parts = guard.card.kinds, []
    with progress_bar("Judging", sum(len(family.sources) for family in families), progress) as bar:
        for index, family in enumerate(families):
            counted = np.flatnonzero(~images.surplus[family.sources])
            bar.update(len(family.sources) - len(counted))
            for start in range(0, len(counted), _BATCH):
                positions = counted[start : start + _BATCH]
                verdicts = guard.predict_batch(in_parallel(family.render, positions.tolist()))
                columns = {
                    "label": np.array([verdict.index for verdict in verdicts]),
                    "score": np.array([verdict.score for verdict in verdicts]),
                    "logits": np.array([verdict.logits for verdict in verdicts]),
                    "reason": np.array(
                        [kinds.index(v.reason) if v.reason else -1 for v in verdicts]
                    ),
                }
                parts.append(scored_rows(images, families, index, positions, columns))
                bar.update(len(positions))
    return at_threshold(Scored.joined(parts), guard.threshold)


def counted(scored: Scored) -> Scored:
    if GOOD not in scored.outcome:
        raise DemurError("The guard classifies none of these images correctly. Check the labels.")
    return scored[scored.outcome != IGNORED]


def at_threshold(scored: Scored, threshold: float) -> Scored:
    return replace(scored, limit=np.full(len(scored), threshold))
