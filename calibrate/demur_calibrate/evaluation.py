"""`evaluate`: score an exported guard on new data, through the runtime."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from demur.errors import DemurError
from demur.format.fingerprints import overlap_warning
from demur.guard import Guard, load
from demur_calibrate.data.catalogue import Catalogue, catalogue, in_parallel
from demur_calibrate.data.inputs import Data, Errors, open_sets
from demur_calibrate.families import family as making
from demur_calibrate.families.corruptions import CORRUPTIONS
from demur_calibrate.figures.held_out import held_out_figures, operating_point
from demur_calibrate.figures.outcomes import GOOD, IGNORED
from demur_calibrate.figures.scored import Scored
from demur_calibrate.files import write_atomically
from demur_calibrate.progress import progress_bar
from demur_calibrate.report.page import render_report

_BATCH = 64
_FEWEST_CORRUPTED, _MOST_CORRUPTED = 50, 500  # of each corruption


def evaluate(
    guard: str | os.PathLike[str],
    data: Data,
    *,
    ood: Data = (),
    errors: Errors = (),
    skip: Sequence[str] = (),
    group: str | None = None,
    provider: str = "auto",
    false_reject: float | None = None,
    report: str | os.PathLike[str] | None = None,
    thumbnails: bool = True,
    seed: int = 0,
    progress: bool = True,
) -> dict[str, Any]:
    """The figures that `demur evaluate --json` prints. Writes an HTML `report` if one is named."""
    if report and (
        Path(report).suffix not in (".html", ".htm") or not Path(report).parent.is_dir()
    ):
        raise DemurError(
            f"Cannot write the report to {report}. Name an .html file in a folder that exists."
        )
    wanted, sets = making.unskipped(skip, ()), open_sets(data, ood, errors)
    loaded = load(guard, provider, false_reject=false_reject, spin=False)
    card = loaded.card
    images = catalogue(sets, card.preparation, card.classes, card.class_aliases, group, progress)
    overlap = overlap_warning(card.fingerprints, images.fingerprints)
    notes = [*([overlap] if overlap else []), *images.notes]
    for note in notes:
        warnings.warn(note, stacklevel=2)

    count = int(np.clip(len(images.entries(0)) // 7, _FEWEST_CORRUPTED, _MOST_CORRUPTED))
    draw = making.drawing_from((images.entries(0), count))
    families = making.given_families(images) + [
        making.corruption_family(images, name, draw, abs(seed))
        for name in CORRUPTIONS
        if name in wanted
    ]
    scored = _score(loaded, images, families, progress)
    if GOOD not in scored.outcome:
        raise DemurError("The guard classifies none of these images correctly. Check the labels.")
    figures = held_out_figures(scored, loaded.threshold, card.classes)
    points = [operating_point(scored, p.false_reject, p.threshold) for p in card.operating_points]
    if report:
        measured = replace(
            card,
            false_reject=loaded.false_reject,
            threshold=loaded.threshold,
            figures=figures,
            operating_points=tuple(points),
            notes=(*notes, *(f"At calibration: {note}" for note in card.notes)),
        )
        method = {
            "Guard": Path(guard).name,
            "Labelled images": f"{len(images.entries(0)):,} from {Path(sets[0][1].origin).name}",
            "Evaluated on": loaded.provider,
            "Seed": str(seed),
        }
        page = render_report(
            "Evaluation", measured, scored, method, images if thumbnails else None, families
        )
        write_atomically(Path(report), page.encode())
    session = {"provider": loaded.provider, "promised": loaded.false_reject}
    return {**session, "threshold": loaded.threshold, **figures, "warnings": notes}


def _score(
    guard: Guard, images: Catalogue, families: list[making.Family], progress: bool
) -> Scored:
    kinds, parts = guard.card.kinds, []
    with progress_bar("Judging", sum(len(family.sources) for family in families), progress) as bar:
        for index, family in enumerate(families):
            for start in range(0, len(family.sources), _BATCH):
                positions = np.arange(len(family.sources))[start : start + _BATCH]
                verdicts = guard.predict_batch(in_parallel(family.render, positions.tolist()))
                columns = {
                    "label": np.array([verdict.index for verdict in verdicts]),
                    "score": np.array([verdict.score for verdict in verdicts]),
                    "reason": np.array(
                        [kinds.index(v.reason) if v.reason else -1 for v in verdicts]
                    ),
                }
                parts.append(Scored.of(images, families, index, positions, columns))
                bar.update(len(positions))
    scored = Scored.joined(parts)
    return scored[scored.outcome != IGNORED]
