"""Changed and erroneous images, made for as long as more of them help, and their activations."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from demur_calibrate.activations.collection import Collection
from demur_calibrate.activations.harvest import CHANGE, Harvest
from demur_calibrate.activations.learning_curve import Activations, LearningCurve
from demur_calibrate.classifier.gradients import NoGradientsError, differentiable_twin
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.refitted import taps_of
from demur_calibrate.data.split import FIT, Split
from demur_calibrate.families.attacks.attacker import Attacker
from demur_calibrate.families.family import Family, given_families
from demur_calibrate.families.plan import ROUNDS, Planner
from demur_calibrate.figures.outcomes import CLEAN, ERRORS, GOOD, outcomes

_PROBE = 24
_FEWEST_TO_JUDGE = 32  # errors, and good images, that a learning curve needs


def make_errors(
    classifier: Classifier,
    harvest: Harvest,
    planner: Planner,
    split: Split,
    needs_noise: bool,
    device: torch.device,
) -> tuple[Collection, list[str]]:
    """Every family, given or made, harvested through the graph that ships; and notes."""
    given = given_families(harvest.images)
    harvest.gather("Classifying", given)
    changed = planner.camera_changes(given)
    harvest.gather("Changing cameras", changed)
    harmless = Collection(harvest, split, given + changed)
    corrupted = _in_rounds("Corrupting", harmless, planner, planner.corruptions_and_synthetic_ood())
    attacks, notes = _attacks(classifier, harvest, planner, device)
    attacked = _in_rounds("Attacking", harmless, planner, attacks)
    noisy = _matched_noise(harvest, planner, attacked) if needs_noise else []
    return replace(harmless, families=harmless.families + corrupted + attacked + noisy), notes


def _attacks(
    victim: Classifier, harvest: Harvest, planner: Planner, device: torch.device
) -> tuple[list[Family], list[str]]:
    if not planner.wanted.attacks:
        return [], []
    images, fitted = harvest.images, planner.always_fitted
    correct = harvest.answers == images.labels
    fitted = fitted[images.labels[fitted] >= 0]
    probe = fitted[np.argsort(~correct[fitted], kind="stable")][:_PROBE]
    pixels = images.batch(probe)
    try:
        twin = differentiable_twin(victim, pixels[:3], device)
    except NoGradientsError as reason:
        operators = " ".join(node.op_type for node in victim.graph.model.graph.node)
        source = "float" if re.search("Quantize|QLinear|Integer", operators) else "torch"
        return [], [
            f"No attacks were made, because {reason}. Adversarial images were neither learnt "
            f"nor tested, unless given with --errors; calibrate the {source} model to have them."
        ]
    attacker = Attacker(twin, device, len(victim.classes), pixels, images.labels[probe])
    return planner.attacks(attacker, correct), []


def _matched_noise(harvest: Harvest, planner: Planner, attacks: Sequence[Family]) -> list[Family]:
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
        if turn == ROUNDS - 1:
            break
        for member in rounds:
            if rounds[member] == turn and wants_more([f for f in made if f.member == member]):
                rounds[member] += 1
    return made


def _activations(
    collection: Collection, families: Sequence[Family], wanted: Sequence[str]
) -> Activations:
    """Of the fit part's images with these outcomes."""
    parts = []
    for family in families:
        for positions, features in collection.harvest.read(family, collection.in_part(family, FIT)):
            labels, rows = collection.images.labels[family.sources[positions]], taps_of(features)
            found = outcomes(family.kind, features["logits"].argmax(1), labels)
            parts.append(rows[np.isin(found, wanted) & np.isfinite(rows).all(1)])
    return np.concatenate(parts) if parts else np.zeros((0, 0))
