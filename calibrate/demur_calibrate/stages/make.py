"""Make changed and erroneous images, for as long as more of them help, and harvest them."""

from collections.abc import Sequence

import numpy as np
import torch

from demur_calibrate.activations.collection import Collection
from demur_calibrate.activations.harvest import CHANGE, Harvest
from demur_calibrate.activations.learning_curve import LearningCurve, Rows
from demur_calibrate.classifier.gradients import NoGradientsError, differentiable_twin
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.refitted import taps_of
from demur_calibrate.data.split import FIT
from demur_calibrate.families.attacks.attacker import Attacker
from demur_calibrate.families.family import Family
from demur_calibrate.families.plan import ROUNDS, Planner
from demur_calibrate.figures.outcomes import CLEAN, ERRORS, GOOD, outcomes

_PROBE = 24
_FEWEST_TO_JUDGE = 32  # errors, and good images, that a learning curve needs


def change_cameras(harvest: Harvest, planner: Planner, given: Sequence[Family]) -> list[Family]:
    families = planner.camera_changes(given)
    harvest.gather("Changing cameras", families)
    return families


def corrupt_images(known: Collection, planner: Planner) -> list[Family]:
    return _in_rounds("Corrupting", known, planner, planner.corruptions_and_stand_ins())


def attack_images(
    known: Collection, planner: Planner, classifier: Classifier, device: torch.device
) -> tuple[list[Family], list[str]]:
    if not planner.wanted.attacks:
        return [], []
    images, fitted = planner.images, planner.split.always_fitted()
    fitted = fitted[images.labels[fitted] >= 0]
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
    return _in_rounds("Attacking", known, planner, planner.attacks(attacker)), []


def match_noise(harvest: Harvest, planner: Planner, attacks: Sequence[Family]) -> list[Family]:
    families = []
    for attack in attacks:
        sizes = np.concatenate([features[CHANGE] for _, features in harvest.read(attack)])
        families.append(planner.noise_like(attack, sizes))
    harvest.gather("Matching noise", families)
    return families


def _in_rounds(
    description: str, known: Collection, planner: Planner, families: Sequence[Family]
) -> list[Family]:
    """Each round doubles the families of those members that the last doubling still helped."""
    if not families:
        return []
    good = _activations(
        known, [family for family in known.families if family.kind == CLEAN], [GOOD]
    )
    curve = LearningCurve(good) if len(good) >= _FEWEST_TO_JUDGE else None
    rounds = dict.fromkeys((family.member for family in families), 0)

    def wants_more(own: Sequence[Family]) -> bool:
        if planner.least_gain == -np.inf:
            return True
        errors = _activations(known, own, ERRORS)
        return (
            not curve or len(errors) < _FEWEST_TO_JUDGE or curve.gain(errors) > planner.least_gain
        )

    for turn in range(ROUNDS):
        made = [family.up_to(rounds[family.member]) for family in families]
        known.harvest.gather(f"{description} more" if turn else description, made)
        for member in rounds if turn + 1 < ROUNDS else ():
            if rounds[member] == turn and wants_more([f for f in made if f.member == member]):
                rounds[member] += 1
    return made


def _activations(collection: Collection, families: Sequence[Family], wanted: Sequence[str]) -> Rows:
    """Of the fit part's images with these outcomes."""
    parts = []
    for family in families:
        for positions, features in collection.harvest.read(family, collection.in_part(family, FIT)):
            labels, rows = collection.images.labels[family.sources[positions]], taps_of(features)
            found = outcomes(family.kind, features["logits"].argmax(1), labels)
            parts.append(rows[np.isin(found, wanted) & np.isfinite(rows).all(1)])
    return np.concatenate(parts) if parts else np.zeros((0, 0))
