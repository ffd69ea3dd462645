"""The graph that ships: at its precision, with any refitted layer or second look."""

from dataclasses import dataclass

import numpy as np

from demur.promises.promise import Mask
from demur_calibrate.activations import sanity
from demur_calibrate.activations.collection import Collection
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.classifier.refitted import as_classifier, with_refit
from demur_calibrate.classifier.second_look import with_second_look
from demur_calibrate.data.split import Split
from demur_calibrate.detectors.second_opinion import Opinion
from demur_calibrate.figures.outcomes import DATA
from demur_calibrate.stages.answers import answers_of, with_labels
from demur_calibrate.stages.converted_graph import accuracy_note, converted, tell_speed
from demur_calibrate.stages.refitted_layer import better_answer
from demur_calibrate.stages.second_view import choose_view
from demur_calibrate.stages.suspect_labels import Reviewed


@dataclass(frozen=True)
class Widened(Reviewed):
    split: Split  # with as much held out as the promise needs, for the classifier's answers


@dataclass(frozen=True)
class Shipping(Widened):
    shipped: Lowered
    refitted: Opinion | None  # that gives the answer
    victim: Classifier  # for the attacks to aim at
    answers: Indices
    graph_notes: list[str]

    @property
    def correct(self) -> Mask:
        return np.asarray(self.answers == self.images.labels)


def widen_split(job: Reviewed) -> Widened:
    split = job.planner.split.widened(job.originals, job.images.labels, job.promise)
    return Widened(**vars(job), split=split)


def build_graph(job: Widened) -> Shipping:
    graph, notes = _at_precision(job)
    refitted, victim = _refitted(job, graph) if job.refit else (None, job.classifier)
    if refitted:
        graph = with_refit(graph, refitted.layer)
    if job.looks == 2:
        right = job.originals == job.images.labels
        view = choose_view(job.harvests.of(job.lowered), job.given[DATA], job.split, right)
        graph = with_second_look(graph, view, job.classifier.preparation, job.classifier.tensor)
    return Shipping(
        **vars(job),
        shipped=graph,
        refitted=refitted,
        victim=victim,
        answers=answers_of(job, job.harvests.of(graph), job.given[DATA]),
        graph_notes=notes,
    )


def _at_precision(job: Widened) -> tuple[Lowered, list[str]]:
    graph, answers, notes = job.lowered, job.originals, list[str]()
    if job.precision not in ("fp32", graph.precision):
        graph, notes = converted(job)
        answers = answers_of(job, job.harvests.of(graph), job.given[DATA])
        notes.append(accuracy_note(job, job.originals, answers))
        if job.precision != "fp16" and job.progress:
            tell_speed(job, graph)
    misnamed = sanity.misnamed_classes_note(*with_labels(job, answers), job.classifier.classes)
    return graph, misnamed + notes


def _refitted(job: Widened, graph: Lowered) -> tuple[Opinion | None, Classifier]:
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
