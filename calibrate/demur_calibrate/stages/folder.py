"""The calibration folder, written last and all at once."""

from demur_calibrate.folder.calibration import Calibration, write_calibration
from demur_calibrate.stages.card import Promised
from demur_calibrate.stages.reports import calibration_report


def write_folder(job: Promised) -> Calibration:
    graphs, report = (job.shipped.model, job.fitted.model), calibration_report(job)
    calibration = write_calibration(job.folder, job.card, *graphs, job.scores, job.checks, report)
    job.harvests.discard_others()
    return calibration
