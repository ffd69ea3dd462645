"""The classifier's own answers to DATA."""

from dataclasses import dataclass

import numpy as np

from demur.errors import DemurError
from demur_calibrate.activations import sanity
from demur_calibrate.activations.harvest import Harvest, Harvests
from demur_calibrate.arrays import Indices
from demur_calibrate.families.family import Family, given_families
from demur_calibrate.figures.outcomes import DATA
from demur_calibrate.folder.calibration import WORK
from demur_calibrate.stages.parts import Dealt


@dataclass(frozen=True)
class Classified(Dealt):
    harvests: Harvests
    given: list[Family]
    originals: Indices  # the answers of the model as it came


def classify_images(job: Dealt) -> Classified:
    images, given = job.images, given_families(job.images)
    harvests = Harvests(job.folder / WORK, images, job.device, job.seed, job.progress)
    originals = answers_of(job, harvests.of(job.lowered), given[DATA])
    if problem := sanity.chance_accuracy(*with_labels(job, originals), len(job.classifier.classes)):
        raise DemurError(problem)
    return Classified(**vars(job), harvests=harvests, given=given, originals=originals)


def answers_of(job: Dealt, harvest: Harvest, data: Family) -> Indices:
    """To each entry of DATA, and -2 for the rest, which is no label."""
    harvest.gather("Classifying", [data])
    answers = np.full(len(job.images.labels), -2)
    for entries, features in harvest.read(data):
        answers[entries] = features["logits"].argmax(1)
    return answers


def with_labels(job: Dealt, answers: Indices) -> tuple[Indices, Indices]:
    """The answers and the labels of DATA's images that have a class."""
    rows = job.images.with_class
    return answers[rows], job.images.labels[rows]
