"""The classifier, lowered to a graph with taps and tried on a few images."""

from dataclasses import dataclass

from demur.errors import DemurError
from demur.promises.promise import Promise
from demur_calibrate.classifier.loading import Classifier, load_classifier
from demur_calibrate.classifier.lowered import Lowered, lower
from demur_calibrate.families.family import INPUT_CHECK
from demur_calibrate.progress import progress_bar
from demur_calibrate.stages.input_check import check_input
from demur_calibrate.stages.request import Opened


@dataclass(frozen=True)
class Loaded(Opened):
    classifier: Classifier
    lowered: Lowered  # in the model's own precision, with one look
    promise: Promise
    seconds_an_image: float
    input_notes: list[str]


def load_network(job: Opened) -> Loaded:
    with progress_bar("Lowering the model", 1, job.progress) as bar:
        classifier = load_classifier(
            job.model, job.data_set, job.input_options, job.weights, job.class_names
        )
        lowered = lower(classifier, job.taps, job.detector.needs_dropout, job.seed)
        bar.update()
    if job.precision not in ("fp32", lowered.precision) and lowered.precision != "fp32":
        raise DemurError(f"The model is already {lowered.precision}. Leave --precision out.")
    promise = job.main_promise.with_escapes(job.max_escape, classifier.classes)
    doubt = INPUT_CHECK in job.wanted.families and not classifier.input_is_proven
    seconds, notes = check_input(classifier, lowered, job.data_set, doubt, job.seed, job.progress)
    return Loaded(
        **vars(job),
        classifier=classifier,
        lowered=lowered,
        promise=promise,
        seconds_an_image=seconds,
        input_notes=notes,
    )
