"""The reports of a calibration and of an evaluation: one page, with each one's own method."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from demur.errors import DemurError
from demur.format.card import Card
from demur.guard import Guard
from demur_calibrate.activations.collection import Collection
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.families.family import Family
from demur_calibrate.figures.held_out import Figures, operating_point
from demur_calibrate.figures.scored import Scored
from demur_calibrate.folder.scores import Scores
from demur_calibrate.options import DETECTOR_OPTIONS, PathLike
from demur_calibrate.report.page import render_report


def calibration_report(
    card: Card,
    scores: Scores,
    collection: Collection,
    taps: Iterable[str],
    group: str | None,
    keep_degraded: bool,
    seed: int,
    thumbnails: bool,
) -> str:
    parts = np.bincount(collection.split.parts[collection.split.labelled], minlength=3)
    method = {
        "Labelled images": "{:,} to fit, {:,} to set the threshold, {:,} to test".format(*parts),
        "Threshold": f"from {len(scores.promise):,} correctly classified images, one a group",
        "Groups": group or "each image with its copies",
    }
    if "tap" in DETECTOR_OPTIONS[card.detector]:
        method["Taps"] = ", ".join([*taps, "the penultimate layer"])
    if "degraded" in DETECTOR_OPTIONS[card.detector]:
        method["Degraded images"] = "keep" if keep_degraded else "reject"
    method["Seed"] = str(seed)
    shown = collection.images if thumbnails else None
    return render_report("Calibration", card, scores.test, method, shown, collection.families)


def check_report_path(path: PathLike | None) -> None:
    if path and (Path(path).suffix not in (".html", ".htm") or not Path(path).parent.is_dir()):
        raise DemurError(
            f"Cannot write the report to {path}. Name an .html file in a folder that exists."
        )


def evaluation_report(
    guard: Guard,
    guard_name: str,
    scored: Scored,
    figures: Figures,
    notes: Sequence[str],
    images: Catalogue,
    families: Sequence[Family],
    seed: int,
    thumbnails: bool,
) -> str:
    card = guard.card
    points = [operating_point(scored, p.false_reject, p.threshold) for p in card.operating_points]
    measured = replace(
        card,
        false_reject=guard.false_reject,
        threshold=guard.threshold,
        figures=figures,
        operating_points=tuple(points),
        notes=(*notes, *(f"At calibration: {note}" for note in card.notes)),
    )
    origin = Path(images.sets[0][1].origin).name
    method = {
        "Guard": guard_name,
        "Labelled images": f"{len(images.entries(0)):,} from {origin}",
        "Evaluated on": guard.provider,
        "Seed": str(seed),
    }
    shown = images if thumbnails else None
    return render_report("Evaluation", measured, scored, method, shown, families)
