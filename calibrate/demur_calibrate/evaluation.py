"""`evaluate`: score an exported guard on new data, stage by stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from demur.arguments import understanding
from demur.guard import load
from demur_calibrate.data.catalogue import catalogue
from demur_calibrate.data.inputs import Data, Errors, open_sets
from demur_calibrate.families.family import given_families, unskipped
from demur_calibrate.figures.held_out import held_out_figures
from demur_calibrate.files import write_atomically
from demur_calibrate.options import PathLike
from demur_calibrate.stages.draw import check_report_path, evaluation_report
from demur_calibrate.stages.judge import camera_changes_of, corruptions_of, judge, warn_of


@understanding
def evaluate(
    guard: PathLike,
    data: Data,
    *,
    ood: Data = (),
    errors: Errors = (),
    skip: Sequence[str] = (),
    group: str | None = None,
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
    card, promise = loaded.card, loaded.promise
    images = catalogue(sets, card.preparation, card.classes, card.class_aliases, group, progress)
    notes = warn_of(images, card.fingerprints)

    families = given_families(images) + corruptions_of(images, wanted, seed)
    families += camera_changes_of(images, wanted, seed)
    scored = judge(loaded, images, families, progress)
    figures = held_out_figures(scored, card.classes)

    if report:
        page = evaluation_report(
            loaded, Path(guard).name, scored, figures, notes, images, families, seed, thumbnails
        )
        write_atomically(Path(report), page.encode())
    session = {
        "provider": loaded.provider,
        "promise": promise.kind,
        "promised": promise.rate,
        "per_class": promise.per_class,
    }
    return {**session, "threshold": loaded.threshold, **figures, "warnings": notes}
