"""The graph that ships: at its precision, with any refitted layer or second look."""

from dataclasses import dataclass

import numpy as np

from demur.errors import DemurError
from demur.promises.promise import Mask
from demur_calibrate.activations import sanity
from demur_calibrate.activations.collection import Collection
from demur_calibrate.activations.harvest import Harvest, Harvests
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.classifier.refitted import as_classifier, with_refit
from demur_calibrate.classifier.second_look import with_second_look
from demur_calibrate.data.split import Split
from demur_calibrate.detectors.second_opinion import Opinion
from demur_calibrate.families.family import Family, given_families
from demur_calibrate.figures.outcomes import DATA
from demur_calibrate.folder.calibration import WORK
from demur_calibrate.stages.converted_graph import accuracy_note, converted, tell_speed
from demur_calibrate.stages.parts import Dealt
from demur_calibrate.stages.refitted_layer import better_answer
from demur_calibrate.stages.second_view import choose_view


@dataclass(frozen=True)
class Classified(Dealt):
    harvests: Harvests
    given: list[Family]
    originals: Indices  # the answers of the model as it came
    split: Split  # with as much held out as the promise needs for those answers


@dataclass(frozen=True)
class Shipping(Classified):
    shipped: Lowered
    refitted: Opinion | None  # that gives the answer
    victim: Classifier  # for the attacks to aim at
    correct: Mask
    graph_notes: list[str]


def classify_images(job: Dealt) -> Classified:
    images, given = job.images, given_families(job.images)
    harvests = Harvests(job.folder / WORK, images, job.device, job.seed, job.progress)
    originals = _answers(job, harvests.of(job.lowered), given[DATA])
    split = job.planner.split.widened(originals, images.labels, job.promise)
    if problem := sanity.chance_accuracy(*_of_data(job, originals), len(job.classifier.classes)):
        raise DemurError(problem)
    return Classified(**vars(job), harvests=harvests, given=given, originals=originals, split=split)


def build_graph(job: Classified) -> Shipping:
    graph, notes = _at_precision(job)
    refitted, victim = _refitted(job, graph) if job.refit else (None, job.classifier)
    if refitted:
        graph = with_refit(graph, refitted.layer)
    if job.looks == 2:
        right = job.originals == job.images.labels
        view = choose_view(job.harvests.of(job.lowered), job.given[DATA], job.split, right)
        graph = with_second_look(graph, view, job.classifier.preparation, job.classifier.tensor)
    correct = _answers(job, job.harvests.of(graph), job.given[DATA]) == job.images.labels
    return Shipping(
        **vars(job),
        shipped=graph,
        refitted=refitted,
        victim=victim,
        correct=correct,
        graph_notes=notes,
    )


def _at_precision(job: Classified) -> tuple[Lowered, list[str]]:
    graph, answers, notes = job.lowered, job.originals, list[str]()
    if job.precision not in ("fp32", graph.precision):
        graph, notes = converted(job)
        answers = _answers(job, job.harvests.of(graph), job.given[DATA])
        notes.append(accuracy_note(job, job.originals, answers))
        if job.precision != "fp16" and job.progress:
            tell_speed(job, graph)
    misnamed = sanity.misnamed_classes_note(*_of_data(job, answers), job.classifier.classes)
    return graph, misnamed + notes


def _refitted(job: Classified, graph: Lowered) -> tuple[Opinion | None, Classifier]:
    def fitted_on(graph: Lowered) -> Opinion | None:
        harvest, taught = job.harvests.of(graph), job.given + job.planner.changed_copies(job.given)
        harvest.gather("Refitting", taught)
        return better_answer(Collection(job.images, job.split, harvest, taught))

    if not (answer := fitted_on(graph)):
        return None, job.classifier
    # Attacks need gradients, so they aim at the float network's own refit.
    in_float = fitted_on(job.lowered) if graph is not job.lowered and job.wanted.attacks else answer
    if not in_float:
        return answer, job.classifier
    return answer, as_classifier(with_refit(job.lowered, in_float.layer), job.classifier)


def _answers(job: Dealt, harvest: Harvest, data: Family) -> Indices:
    """To each entry of DATA, and -2 for the rest, which is no label."""
    harvest.gather("Classifying", [data])
    answers = np.full(len(job.images.labels), -2)
    for entries, features in harvest.read(data):
        answers[entries] = features["logits"].argmax(1)
    return answers


def _of_data(job: Dealt, answers: Indices) -> tuple[Indices, Indices]:
    """The answers and the labels of DATA's images that have a class."""
    rows = job.images.with_class
    return answers[rows], job.images.labels[rows]
