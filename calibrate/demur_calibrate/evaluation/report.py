"""The report of an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from demur.errors import DemurError
from demur.guard import Guard
from demur.promises.figures import Figures
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.evaluation.verdicts import at_threshold
from demur_calibrate.families.family import Family
from demur_calibrate.figures.held_out import operating_point
from demur_calibrate.figures.outcomes import DATA
from demur_calibrate.figures.scored import Scored
from demur_calibrate.options import PathLike
from demur_calibrate.report.page import is_report, render_report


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
    more: Mapping[str, Any],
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
        figures=cast(Figures, {**figures, **more}),
        skipped=tuple(more["skipped"]),
        **guard.promise.as_fields,
        operating_points=tuple(points),
        notes=(*notes, *(f"At calibration: {note}" for note in card.notes)),
    )
    origin = Path(images.sets[DATA][1].origin).name
    method = {
        "Guard": guard_name,
        "Labelled images": f"{len(images.entries(DATA)):,} from {origin}",
        "Evaluated on": guard.provider,
        "Seed": str(seed),
    }
    shown = images if thumbnails else None
    return render_report(
        "Evaluation", measured, scored, method, shown, families, fair=not images.is_biased(DATA)
    )
