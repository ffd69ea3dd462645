"""What a calibration leaves when its images cannot support the promise."""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from demur.promises.offers import nearest
from demur.promises.promise import Promise
from demur.promises.refusal import RefusedError
from demur_calibrate.activations.collection import Collection
from demur_calibrate.folder.calibration import write_refused_report
from demur_calibrate.folder.scores import Scores
from demur_calibrate.folder.suspects import SUSPECTS, Suspect, shown


def with_report(
    refusal: RefusedError,
    advice: Sequence[str],
    report_on: Callable[[RefusedError], str],
    folder: Path,
) -> RefusedError:
    """The refusal, with the advice and the place of its report."""
    told = RefusedError(reasons=[*refusal.reasons, *advice], offers=refusal.offers)
    path = write_refused_report(folder, report_on(told))
    written = "No calibration was written. A second run reuses this one's work."
    files = f"Labels to check: {folder / SUSPECTS}", f"Report: {path}"
    lines = *refusal.lines, *advice, written, *files
    return RefusedError(*lines, reasons=told.reasons, offers=told.offers)


def advice_on_labels(
    collection: Collection,
    scores: Scores,
    suspects: Sequence[Suspect],
    classes: int,
    asked: Promise,
    offered: Promise,
) -> list[str]:
    """A sentence, where correcting labels could grant the promise or halve the rate that can be.

    Only those that the report shows count: to believe the model about every label would grant
    anything.
    """
    sample = scores.sample
    entries = collection.data.sources[scores.test.clean.position]

    def nearest_with(rows: int) -> Promise | None:
        labels = collection.images.labels.copy()
        for suspect in suspects[:rows]:
            labels[suspect.entry] = suspect.likeliest
        return nearest(replace(sample, truth=labels[entries]), asked, classes)

    most = max(shown(suspects), default=-1) + 1
    best = nearest_with(most)
    if not best or (best != asked and best.rate > offered.rate / 2):
        return []
    rows = bisect.bisect_left(range(most), True, key=lambda rows: nearest_with(rows) == best)
    outcome = "it would be granted" if best == asked else f"they would support {best.as_option}"
    which = f"first {rows:,} rows" if rows > 1 else "first row"
    return [
        f"Wrong labels may be the cause: with the likeliest labels in the {which} of {SUSPECTS}, "
        f"{outcome}. Look at those images, and correct only what is wrong."
    ]
