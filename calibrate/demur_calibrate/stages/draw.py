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
from demur_calibrate.options import DETECTOR_OPTIONS, PathLike
from demur_calibrate.report.page import is_report, render_report
from demur_calibrate.stages.judge import at_threshold


def calibration_report(
    card: Card,
    judged: Scored,
    collection: Collection,
    taps: Iterable[str],
    group: str | None,
    keep_degraded: bool,
    advice: str | None,
    seed: int,
    thumbnails: bool,
) -> str:
    parts = np.bincount(collection.split.parts[collection.split.labelled], minlength=2)
    method = {
        "Labelled images": "{:,} to fit, {:,} held out".format(*parts),
        "Threshold": f"from {len(np.unique(judged.clean.group)):,} held-out groups. For the "
        "figures, each is judged by the threshold that other groups set",
        "Groups": group or "each video, or found from the images",
    }
    if "tap" in DETECTOR_OPTIONS[card.detector]:
        method["Taps"] = ", ".join([*taps, "the penultimate layer"])
    if "degraded" in DETECTOR_OPTIONS[card.detector]:
        method["Degraded images"] = "keep" if keep_degraded else "reject"
    method["Seed"] = str(seed)
    shown = collection.images if thumbnails else None
    return render_report("Calibration", card, judged, method, shown, collection.families, advice)


def check_report_path(path: PathLike | None) -> None:
    if path and (Path(path).suffix not in (".html", ".htm") or not Path(path).parent.is_dir()):
        raise DemurError(
            f"Cannot write the report to {path}. Name an .html file in a folder that exists."
        )
    if path and Path(path).exists() and not is_report(Path(path)):
        raise DemurError(
            f"{path} exists and is not a report, so it was left alone. Change --report."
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
    points = [
        operating_point(at_threshold(scored, p.threshold), p.promise, p.threshold)
        for p in card.operating_points
    ]
    measured = replace(
        card,
        threshold=guard.threshold,
        figures=figures,
        skipped=tuple(figures["skipped"]),
        **guard.promise.as_fields,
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
    return render_report(
        "Evaluation", measured, scored, method, shown, families, fair=not images.is_biased(0)
    )
