"""`--finetune`: the network with its weights trained on the fit part, where that is better."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from demur.images.preparing import Pixels
from demur_calibrate.activations.collection import Collection
from demur_calibrate.arrays import Features, Indices, finite_rows, joined
from demur_calibrate.classifier.gradients import NoGradientsError
from demur_calibrate.classifier.lowered import lower
from demur_calibrate.classifier.refitted import taps_of
from demur_calibrate.classifier.views import VIEWS
from demur_calibrate.data.catalogue import in_parallel
from demur_calibrate.data.split import FIT, FOLDS
from demur_calibrate.detectors.examples import Examples
from demur_calibrate.detectors.second_opinion import refit_last_layer
from demur_calibrate.families.family import Family
from demur_calibrate.figures.metrics import is_clear
from demur_calibrate.figures.outcomes import CLEAN, outcomes
from demur_calibrate.finetuning.trainable import Trainable, Weights
from demur_calibrate.finetuning.training import BATCH, STEPS, Lesson, train
from demur_calibrate.finetuning.tuning import RUNS, Tuned, log_losses, tune
from demur_calibrate.progress import progress_bar
from demur_calibrate.stages.network import Network
from demur_calibrate.stages.request import DetectorChoice
from demur_calibrate.tensor_names import second

TUNING_PASSES = 3 * RUNS * STEPS * BATCH  # its cost, in passes of one image through the network
_TAUGHT_KINDS = (CLEAN, "misclassified", "ood")
_NAMED_CLASSES = 10
_MOST_LABELLED, _MOST_STRANGERS = 4000, 1000  # a run has time for few more


@dataclass(frozen=True)
class Tuning:
    network: Network
    tuned: Tuned
    own_answers: Indices  # of the classifier as it came, to each entry

    def as_if_unseen(
        self,
        family: Family,
        positions: Indices,
        features: Features,
        folds: Indices,
        view: str | None,
    ) -> Features:
        """These images' features, with logits that are moved to those of a network that did not
        see them. The tuned one is too often right on the images that it was trained on."""
        if family.kind not in _TAUGHT_KINDS:
            return features
        looks = {"logits": np.stack([*in_parallel(family.render, positions.tolist())])}
        if view:
            looks[second("logits")] = np.stack([*map(VIEWS[view].of, looks["logits"])])
        moved = {
            name: features[name] + self._cross_fit_shift(images, folds)
            for name, images in looks.items()
        }
        return features | moved

    def _cross_fit_shift(self, images: Pixels, folds: Indices) -> np.ndarray:
        """The fold networks' logits less their mean's. Adding only that keeps the shipping graph's
        own rounding."""
        seen = self.tuned.trainable.logits(self.tuned.weights, images)
        return np.asarray(self.tuned.cross_fitted(images, folds) - seen)


def fine_tune(
    network: Network,
    given: Collection,
    choice: DetectorChoice,
    device: torch.device,
    seed: int,
    progress: bool,
) -> tuple[Tuning | None, list[str]]:
    """The tuned network, or None; and notes, which say why not. `given` has the user's own sets."""
    entries, examples = _taught(given, seed)
    labelled = examples[examples.label >= 0]
    too_few = "DATA has too few groups or classes to train on"
    if len(set(labelled.fold)) < FOLDS:
        return None, [_fell_back(too_few)]
    lesson = Lesson.of(
        given.images.batch(entries), examples.label, examples.group, labelled.features["logits"]
    )
    if lesson.is_present.sum() < 2:
        return None, [_fell_back(too_few)]
    if network.graph.precision.startswith("int8"):
        return None, [_fell_back("the model is quantised")]
    try:
        trainable = Trainable(network.classifier, lesson.images[:3], device, choice.taps)
        tuned = _trained(trainable, lesson, given, entries, examples.fold, seed, progress)
        if doubt := _why_no_better(tuned, lesson.images[examples.label >= 0], labelled):
            return None, [_fell_back(doubt)]
        classifier = trainable.as_classifier(tuned.weights)
    except NoGradientsError as reason:
        return None, [_fell_back(str(reason))]
    graph = lower(classifier, choice.taps, choice.detector.needs_dropout, seed)
    tuning = Tuning(Network(classifier, graph), tuned, given.harvest.answers)
    return tuning, _held_classes_note(classifier.classes, lesson)


def _held_classes_note(classes: list[str], lesson: Lesson) -> list[str]:
    held = [repr(classes[index]) for index in np.flatnonzero(~lesson.is_present)]
    if not held:
        return []
    named = ", ".join(held[:_NAMED_CLASSES]) + (", ..." if len(held) > _NAMED_CLASSES else "")
    return [
        f"Fine-tuning saw few or no images of some classes ({named}), so it held those to the "
        "classifier's own opinion. To teach it a class, give as many images of it as of the others."
        " The figures say little about a class with few."
    ]


def _fell_back(reason: str) -> str:
    return f"--finetune fell back to --refit, because {reason}."


def _taught(given: Collection, seed: int) -> tuple[Indices, Examples]:
    """A sample of the fit part's labelled images and strangers: their entries and activations."""
    images, rng = given.images, np.random.default_rng(seed)
    families = [family for family in given.families if family.kind in _TAUGHT_KINDS]
    usable = rng.permutation(np.concatenate([f.sources[given.in_part(f, FIT)] for f in families]))
    has_class = images.labels[usable] >= 0
    sample = np.r_[usable[has_class][:_MOST_LABELLED], usable[~has_class][:_MOST_STRANGERS]]
    given.harvest.gather("Classifying", families)
    features = joined(
        [
            part | {"entry": family.sources[positions]}
            for family in families
            for positions, part in given.harvest.read(family, np.isin(family.sources, sample))
        ]
    )
    entries = features.pop("entry")
    labels = images.labels[entries]
    outcome = outcomes(CLEAN, features["logits"].argmax(1), labels)
    examples = Examples(
        features, outcome, outcome, labels, images.groups[entries], given.folds()[entries]
    )
    is_finite = finite_rows(features)
    return entries[is_finite], examples[is_finite]


def _trained(
    trainable: Trainable,
    lesson: Lesson,
    given: Collection,
    entries: Indices,
    folds: Indices,
    seed: int,
    progress: bool,
) -> Tuned:
    """Each run is kept beside the activations, so that a calibration which is stopped resumes."""
    with progress_bar("Fine-tuning", RUNS * STEPS, progress) as bar:

        def run(fold: int, factor: float) -> Weights:
            seen, done = folds != fold, bar.n
            own = replace(lesson, images=lesson.images[seen], labels=lesson.labels[seen])

            def trained() -> Features:
                rng = np.random.default_rng([seed, fold])
                weights = train(trainable, own, factor, rng, bar.update)
                return {name: tensor.numpy() for name, tensor in weights.items()}

            recipe = "tuned", STEPS, fold, factor, folds.tobytes(), trainable.device.type
            arrays = given.harvest.kept(recipe, entries, trained)
            bar.update(done + STEPS - bar.n)
            return {name: torch.from_numpy(values) for name, values in arrays.items()}

        return tune(trainable, lesson, folds, run)


def _why_no_better(tuned: Tuned, images: Pixels, examples: Examples) -> str | None:
    """Why the tuned network should not ship, by the log-loss on folds that it did not see.

    It must beat the classifier. A refitted layer must beat it clearly, since the folds' networks
    are each worse than their mean.
    """
    labels, own_logits = examples.label, examples.features["logits"]
    losses = log_losses(tuned.cross_fitted(images, examples.fold), labels)
    if not losses.mean() < log_losses(own_logits, labels).mean():
        return "the tuned network was no better than the classifier in cross-validation"
    if log_losses(tuned.trainable.logits(tuned.weights, images), labels).mean() > losses.mean():
        return "the mean of the tuned networks was worse than they were, on images that it learnt"
    if opinion := refit_last_layer(examples):
        refitted = opinion.cross_fitted(taps_of(examples.features), own_logits, examples.fold)
        if is_clear(losses - log_losses(refitted, labels), examples.group):
            return "a refitted last layer was better than the tuned network in cross-validation"
    return None
