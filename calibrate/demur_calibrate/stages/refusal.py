"""What a calibration leaves when its images cannot support the promise."""

import bisect
from dataclasses import replace

from demur.promises.offers import nearest
from demur.promises.promise import Promise
from demur.promises.refusal import RefusedError
from demur_calibrate.folder.calibration import write_refused_report
from demur_calibrate.folder.suspects import SUSPECTS, shown
from demur_calibrate.stages.card import make_promise
from demur_calibrate.stages.reports import calibration_report
from demur_calibrate.stages.scores import Measured


def with_report(job: Measured, refusal: RefusedError) -> RefusedError:
    """The refusal, with advice on labels and its report, which is of the nearest promise."""
    if not refusal.offers:
        return refusal
    first = refusal.offers[0].promise
    advice = _advice_on_labels(job, first)
    told = RefusedError(reasons=[*refusal.reasons, *advice], offers=refusal.offers)
    path = write_refused_report(job.folder, calibration_report(make_promise(job, first), told))
    written = "No calibration was written. A second run reuses this one's work."
    files = f"Labels to check: {job.folder / SUSPECTS}", f"Report: {path}"
    lines = *refusal.lines, *advice, written, *files
    return RefusedError(*lines, reasons=told.reasons, offers=told.offers)


def _advice_on_labels(job: Measured, offered: Promise) -> list[str]:
    """Where correcting them could grant the promise, or halve the rate that can be. Only those
    that the report shows count: to believe the model about every label would grant anything."""
    sample, asked, classes = job.scores.sample, job.promise, len(job.classifier.classes)
    entries = job.collection.data.sources[job.scores.test.clean.position]

    def nearest_with(rows: int) -> Promise | None:
        labels = job.images.labels.copy()
        for suspect in job.suspects[:rows]:
            labels[suspect.entry] = suspect.likeliest
        return nearest(replace(sample, truth=labels[entries]), asked, classes)

    most = max(shown(job.suspects), default=-1) + 1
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
