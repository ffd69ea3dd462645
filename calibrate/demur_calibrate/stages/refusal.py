"""What a calibration leaves when its images cannot support the promise."""

import bisect
from dataclasses import replace

from demur.promises.refusal import RefusedError
from demur.promises.setting import setting_or_none
from demur_calibrate.folder.calibration import write_refused_report
from demur_calibrate.folder.suspects import SUSPECTS, shown
from demur_calibrate.stages.card import make_promise
from demur_calibrate.stages.reports import calibration_report
from demur_calibrate.stages.scores import Measured


def with_report(job: Measured, refusal: RefusedError) -> RefusedError:
    """The refusal, with what was written for it. The report is of the nearest promise."""
    lines, reasons = list(refusal.lines), list(refusal.reasons)
    if rows := _rows_that_could_change_it(job):
        advice = (
            "Wrong labels may be the cause: it would be granted if "
            + (f"the first {rows:,} rows of" if rows > 1 else "the first row of")
            + " {} had the likeliest labels. Look at the images, and correct only what is wrong."
        )
        lines.append(advice.format(job.folder / SUSPECTS))
        reasons.append(advice.format(SUSPECTS))
    told = RefusedError(*lines, reasons=reasons, offers=refusal.offers)
    if not refusal.offers:
        return told
    nearest = make_promise(job, refusal.offers[0].promise)
    path = write_refused_report(job.folder, calibration_report(nearest, told))
    lines.append(f"No calibration was written. A second run reuses this one's work. Report: {path}")
    return RefusedError(*lines, reasons=reasons, offers=refusal.offers)


def _rows_that_could_change_it(job: Measured) -> int | None:
    """Among those that the report shows. To believe the model about all would grant anything."""
    sample, classes = job.scores.sample, len(job.classifier.classes)
    entries = job.collection.data.sources[job.scores.test.clean.position]

    def is_granted(rows: int) -> bool:
        labels = job.images.labels.copy()
        for suspect in job.suspects[:rows]:
            labels[suspect.entry] = suspect.likeliest
        return bool(setting_or_none(replace(sample, truth=labels[entries]), job.promise, classes))

    most = max(shown(job.suspects), default=-1) + 1
    if not is_granted(most):
        return None
    return bisect.bisect_left(range(most), True, key=is_granted)
