"""Deal the images into parts, make errors of them, and harvest every one's activations."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from demur_calibrate.activations import sanity
from demur_calibrate.activations.harvest import CHANGE, Harvest
from demur_calibrate.classifier.gradients import NoGradientsError, differentiable_twin
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.split import Split, split_groups
from demur_calibrate.families.attacks.attacker import Attacker
from demur_calibrate.families.family import Family, given_families
from demur_calibrate.families.plan import Planner

MOST_FITTED, MOST_FITTED_VALUES = 10_000, 30_000_000
_PROBE = 24


def deal(images: Catalogue, widths: Mapping[str, int], false_reject: float, seed: int) -> Split:
    most_fitted = min(MOST_FITTED, MOST_FITTED_VALUES // sum(widths.values()))
    return split_groups(images.groups, images.set_of == 0, most_fitted, false_reject, seed)


def classify(
    harvest: Harvest, images: Catalogue, classes: Sequence[str]
) -> tuple[list[Family], NDArray[np.bool_], list[str]]:
    """The user's own sets, which of DATA's entries are classified correctly, and notes."""
    families, labelled = given_families(images), images.set_of == 0
    harvest.gather("Classifying", families)
    predicted = np.zeros(len(labelled), np.int64)
    for entries, features in harvest.read(families[0]):
        predicted[entries] = features["logits"].argmax(1)
    notes = sanity.misnamed_classes_note(predicted[labelled], images.labels[labelled], classes)
    return families, labelled & (predicted == images.labels), notes


def corrupt_images(harvest: Harvest, planner: Planner) -> list[Family]:
    families = planner.corruptions_and_stand_ins()
    harvest.gather("Corrupting", families)
    return families


def attack_images(
    harvest: Harvest, planner: Planner, classifier: Classifier, device: torch.device
) -> tuple[list[Family], list[str]]:
    if not planner.wanted.attacks:
        return [], []
    images, fitted = planner.images, planner.split.always_fitted()
    probe = fitted[np.argsort(~planner.correct[fitted], kind="stable")][:_PROBE]
    pixels = images.batch(probe)
    try:
        twin = differentiable_twin(classifier, pixels[:3], device)
    except NoGradientsError as reason:
        return [], [
            f"No attacks were made, because {reason}. Adversarial images were neither learnt "
            "nor tested, unless given with --errors; calibrate the float model to have them."
        ]
    attacker = Attacker(twin, device, len(classifier.classes), pixels, images.labels[probe])
    families = planner.attacks(attacker)
    harvest.gather("Attacking", families)
    return families, []


def match_noise(harvest: Harvest, planner: Planner, attacks: Sequence[Family]) -> list[Family]:
    families = []
    for attack in attacks:
        sizes = np.concatenate([features[CHANGE] for _, features in harvest.read(attack)])
        families.append(planner.noise_like(attack, sizes))
    harvest.gather("Matching noise", families)
    return families
