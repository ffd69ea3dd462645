"""From a classifier and images to harvested families, split into parts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from demur.errors import DemurError
from demur.format.guard_file import INPUT
from demur.images.preparing import Pixels
from demur_calibrate.activations import sanity
from demur_calibrate.activations.collection import Collection
from demur_calibrate.activations.harvest import CHANGE, Harvest
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.gradients import NoGradientsError, differentiable_twin
from demur_calibrate.classifier.loading import Classifier
from demur_calibrate.classifier.lowered import Lowered, lower
from demur_calibrate.classifier.precision import converting as precision
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.split import split_groups
from demur_calibrate.devices import harvesting_provider
from demur_calibrate.families.attacks.attacker import Attacker
from demur_calibrate.families.attacks.table import ATTACKS, DEFAULT_ATTACKS, parse_attack
from demur_calibrate.families.family import Family, given_families, unskipped
from demur_calibrate.families.plan import Planner
from demur_calibrate.graph.running import Session
from demur_calibrate.options import Options
from demur_calibrate.progress import progress_bar

MOST_FITTED, MOST_FITTED_VALUES = 10_000, 30_000_000
_EARLY_CHECK, _RANGE_IMAGES, _PRECISION_CHECK, _PROBE = 200, 256, 2000, 24


def chosen_families(options: Options) -> tuple[set[str], list[str]]:
    """The families that are not skipped, and the attacks to make."""
    wanted = unskipped(options.skip, ATTACKS)
    attacks = dict.fromkeys(options.attacks or DEFAULT_ATTACKS)
    return wanted, [text for text in attacks if parse_attack(text)[0] in wanted]


def lower_for(classifier: Classifier, options: Options) -> Lowered:
    lowered = lower(
        classifier.graph,
        classifier.preparation,
        classifier.tensor,
        classifier.module_outputs,
        options.taps,
        options.detector == "feinman",
        options.seed,
    )
    if options.precision not in ("fp32", lowered.precision) and lowered.precision != "fp32":
        raise DemurError(f"The model is already {lowered.precision}. Leave --precision out.")
    return lowered


def collect(
    classifier: Classifier,
    lowered: Lowered,
    images: Catalogue,
    options: Options,
    device: torch.device,
    work: Path,
    progress: bool,
) -> Collection:
    most_fitted = min(MOST_FITTED, MOST_FITTED_VALUES // sum(lowered.widths.values()))
    labelled = images.set_of == 0
    split = split_groups(images.groups, labelled, most_fitted, options.false_reject, options.seed)
    sample = np.random.default_rng(options.seed).permutation(images.entries(0))[:_EARLY_CHECK]
    logits = _logits(lowered, images, sample, "Checking accuracy", progress)
    sanity.refuse_chance_accuracy(logits.argmax(1), images.labels[sample], len(classifier.classes))

    notes, original = list(images.notes), lowered
    ranging = split.always_fitted()[:_RANGE_IMAGES]
    if options.precision not in ("fp32", lowered.precision):
        batches = _batches(lowered, images, ranging, "Converting precision", progress)
        converted = precision.convert(lowered.model, options.precision, batches)
        lowered = replace(lowered, model=converted, precision=options.precision)

    provider = harvesting_provider(device, lowered.model)
    harvest = Harvest(work, lowered, images, provider, options.seed, progress)
    families = given_families(images)
    harvest.gather("Classifying", families)
    predicted = np.zeros(len(labelled), np.int64)
    for entries, features in harvest.read(families[0]):
        predicted[entries] = features["logits"].argmax(1)
    correct = labelled & (predicted == images.labels)
    notes += sanity.misnamed_classes_note(
        predicted[labelled], images.labels[labelled], classifier.classes
    )
    if lowered is not original:
        unseen = np.setdiff1d(images.entries(0), ranging)
        unseen = np.random.default_rng(options.seed).permutation(unseen)[:_PRECISION_CHECK]
        before = _logits(original, images, unseen, "Comparing with fp32", progress).argmax(1)
        was_correct = before == images.labels[unseen]
        notes.append(sanity.precision_note(options.precision, was_correct, correct[unseen]))
    final_split = split.widened(correct, options.false_reject)

    wanted, attack_names = chosen_families(options)
    planner = Planner(images, split, correct, lowered.multiply_adds, wanted, options.seed)
    made = planner.corruptions_and_stand_ins()
    harvest.gather("Corrupting", made)
    if attack_names:
        fitted = split.always_fitted()
        probe = fitted[np.argsort(~correct[fitted], kind="stable")][:_PROBE]
        try:
            twin = differentiable_twin(classifier, images.batch(probe[:3]), device)
        except NoGradientsError as reason:
            notes.append(
                f"No attacks were made, because {reason}. Adversarial images were neither learnt "
                "nor tested, unless given with --errors; calibrate the float model to have them."
            )
        else:
            class_count = len(classifier.classes)
            attacker = Attacker(
                twin, device, class_count, images.batch(probe), images.labels[probe]
            )
            made += _attacked(planner, planner.attacks(attack_names, attacker), harvest, options)
    return Collection(
        lowered, images, final_split, harvest, provider, families + made, correct, notes
    )


def _attacked(
    planner: Planner, attacks: Sequence[Family], harvest: Harvest, options: Options
) -> list[Family]:
    harvest.gather("Attacking", attacks)
    noise = []
    for attack in attacks if options.detector == "feinman" else ():
        sizes = np.concatenate([features[CHANGE] for _, features in harvest.read(attack)])
        noise.append(planner.noise_like(attack, sizes))
    harvest.gather("Matching noise", noise)
    return [*attacks, *noise]


def _batches(
    lowered: Lowered, images: Catalogue, entries: Indices, description: str, progress: bool
) -> Iterator[Pixels]:
    size = 1 if lowered.one_at_a_time else lowered.batch
    with progress_bar(description, len(entries), progress) as bar:
        for start in range(0, len(entries), size):
            yield (batch := images.batch(entries[start : start + size]))
            bar.update(len(batch))


def _logits(
    lowered: Lowered, images: Catalogue, entries: Indices, description: str, progress: bool
) -> NDArray[np.floating]:
    session = Session(lowered.model)
    batches = _batches(lowered, images, entries, description, progress)
    return np.concatenate([session({INPUT: batch})["logits"] for batch in batches])
