"""`evaluate`: score an exported guard on new data, stage by stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from demur.arguments import coerce_arguments
from demur.files import write_atomically
from demur.loading import load
from demur_calibrate.data.catalogue import catalogue
from demur_calibrate.data.inputs import Data, Errors, open_sets
from demur_calibrate.evaluation.comparison import catalogue_for, comparison
from demur_calibrate.evaluation.report import check_report_path, evaluation_report
from demur_calibrate.evaluation.verdicts import counted, families_of, judge, warn_of
from demur_calibrate.families.corruptions import CORRUPTIONS
from demur_calibrate.families.family import unskipped
from demur_calibrate.figures.held_out import held_out_figures
from demur_calibrate.figures.paired import Side
from demur_calibrate.options import PathLike


@coerce_arguments
def evaluate(
    guard: PathLike,
    data: Data,
    *,
    ood: Data = (),
    errors: Errors = (),
    skip: Sequence[str] = (),
    group: str | None = None,
    against: PathLike | None = None,
    provider: str = "auto",
    false_reject: float | None = None,
    max_error: float | None = None,
    report: PathLike | None = None,
    thumbnails: bool = True,
    seed: int = 0,
    progress: bool = True,
) -> dict[str, Any]:
    """The figures that `demur evaluate --json` prints. Writes an HTML `report` if one is named."""
    check_report_path(report)
    wanted = unskipped(skip, ())
    sets = open_sets(data, ood, errors)

    loaded = load(guard, provider, false_reject=false_reject, max_error=max_error, spin=False)
    old = None if against is None else load(against, loaded.provider, spin=False)
    card = loaded.card
    images = catalogue(sets, card.preparation, card.classes, card.class_aliases, group, progress)
    old_images = catalogue_for(old, loaded, images, sets, progress) if old else None
    seen = [(images, card.seen), *([(old_images, old.card.seen)] if old and old_images else [])]
    notes = warn_of(seen)

    families = families_of(images, wanted, seed)
    everything = judge(loaded, images, families, progress)
    scored = counted(everything)
    figures = held_out_figures(scored, card.classes, loaded.promise)
    more: dict[str, Any] = (
        {"skipped": []} if wanted & set(CORRUPTIONS) else {"skipped": ["corrupted"]}
    )
    if old and old_images:
        before = judge(old, old_images, families_of(old_images, wanted, seed), progress)
        sides = Side(everything, card.classes), Side(before, old.classes)
        more["against"] = comparison(*sides, images, families, Path(str(against)).name)

    if report:
        page = evaluation_report(
            loaded,
            Path(guard).name,
            scored,
            figures,
            more,
            notes,
            images,
            families,
            seed,
            thumbnails,
        )
        write_atomically(Path(report), page.encode())
    session = {"provider": loaded.provider, **loaded.promise.as_json, "threshold": loaded.threshold}
    return {**session, **figures, **more, "warnings": notes}
