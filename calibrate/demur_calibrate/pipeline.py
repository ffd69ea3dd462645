"""`calibrate`: from a model and labelled images to a calibration folder, stage by stage."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from demur.arguments import understanding
from demur.data.alike import are_grouped
from demur.data.group_names import group_names
from demur.format.card import Precision
from demur.images.preparing import Resize
from demur.promises.promise import EscapeRates, Mask, Promise
from demur_calibrate.activations.collection import Collection
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.classifier.loading import ClassNames
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.classifier.refitted import as_classifier, with_refit
from demur_calibrate.classifier.second_look import with_second_look
from demur_calibrate.classifier.sources.table import ModelLike
from demur_calibrate.data.catalogue import catalogue
from demur_calibrate.data.inputs import (
    Data,
    Errors,
    for_a_promise,
    notes_without_paths,
    open_data,
    open_sets,
)
from demur_calibrate.detectors.second_opinion import Opinion
from demur_calibrate.devices import torch_device
from demur_calibrate.families.attacks.table import ATTACKS
from demur_calibrate.families.family import DEAD_FRAMES, INPUT_CHECK, given_families, skipped_kinds
from demur_calibrate.families.plan import Planner, Wanted
from demur_calibrate.figures.outcomes import CLEAN
from demur_calibrate.folder.calibration import Calibration, check_output, claimed, write_calibration
from demur_calibrate.folder.tensor_names import OWN_LOGITS
from demur_calibrate.options import InputOptions, PathLike, check_detector, check_settings
from demur_calibrate.stages.card import self_test_vectors, write_card
from demur_calibrate.stages.check import check_input, tell_time_left
from demur_calibrate.stages.collect import classify, deal, independent
from demur_calibrate.stages.draw import calibration_report
from demur_calibrate.stages.fit import fit_detector, training_for, with_dead_rule
from demur_calibrate.stages.load import load_and_lower
from demur_calibrate.stages.look import choose_view, forecast
from demur_calibrate.stages.make import attack_images, change_cameras, corrupt_images, match_noise
from demur_calibrate.stages.refit import NOTHING_TO_GAIN, better_answer, lessons_note, refit_gain
from demur_calibrate.stages.score import score_held_out
from demur_calibrate.stages.ship import (
    accuracy_notes,
    at_precision,
    check_convertible,
)


@understanding
def calibrate(
    model: ModelLike,
    data: Data,
    output: PathLike,
    *,
    weights: PathLike | None = None,
    classes: ClassNames = None,
    group: str | None = None,
    size: int | tuple[int, int] | None = None,
    resize: Resize | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool | None = None,
    ood: Data = (),
    errors: Errors = (),
    attacks: Sequence[str] = (),
    skip: Sequence[str] = (),
    detector: str = "bank",
    degraded: str | None = None,
    taps: Sequence[str] = (),
    looks: int = 1,
    refit: bool = False,
    reference: Data = None,
    bandwidth: float | None = None,
    false_reject: float | None = None,
    max_error: float | None = None,
    per_class: bool | None = False,
    confidence: float | None = None,
    max_escape: EscapeRates = None,
    thumbnails: bool = True,
    precision: Precision = "fp32",
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
) -> Calibration:
    """Fit a detector and its threshold, and write them to the folder `output`.

    The keywords are the options of `demur calibrate` (docs/calibrating.md). `model` may also be an
    `nn.Module`, which is left unchanged, and any data a torch `Dataset`. A run that fails leaves an
    earlier calibration in `output` whole, and the next one resumes.
    """
    input_options = InputOptions.of(size, resize, mean, std, bgr)
    check_detector(detector, degraded, taps, looks, reference, bandwidth)
    check_settings(precision, seed)
    promise = Promise().changed(false_reject, max_error, per_class, confidence)
    wanted = Wanted.of(attacks, skip)
    bank, feinman, keep_degraded = detector == "bank", detector == "feinman", degraded != "reject"
    processor, folder = torch_device(device), Path(output)
    check_output(folder)
    sets = for_a_promise(open_sets(data, ood, errors))
    group_names(sets[0][1], group, required=True)
    reference_sets = [] if reference is None else [(CLEAN, open_data(reference, labelled=True))]

    classifier, lowered = load_and_lower(
        model, sets[0][1], input_options, weights, classes, taps, feinman, seed, progress
    )
    check_convertible(lowered, precision)
    promise = promise.with_escapes(max_escape, classifier.classes)
    doubt = INPUT_CHECK in wanted.families and not classifier.input_is_proven
    seconds, misfit = check_input(classifier, lowered, sets[0][1], doubt, seed, progress)
    known = classifier.preparation, classifier.classes, classifier.aliases
    images = independent(catalogue(sets, *known, group, progress))
    references = catalogue(reference_sets, *known, ".*", progress) if reference_sets else None
    split = deal(images, lowered.widths, promise, seed)
    if progress:
        rough = Planner(images, split, split.labelled, lowered.multiply_adds, wanted, seed, bank)
        tell_time_left(rough, seconds, looks)

    with claimed(folder) as work:

        @functools.cache
        def harvest_of(graph: Lowered) -> Harvest:
            harvests.append(Harvest(work, graph, images, processor, seed, progress))
            return harvests[-1]

        def planner_for(correct: Mask) -> Planner:
            return Planner(images, split, correct, lowered.multiply_adds, wanted, seed, bank)

        def refit_of(graph: Lowered) -> Opinion | None:
            taught = given + planner_for(right).changed_copies(given)
            harvest_of(graph).gather("Refitting", taught)
            return better_answer(Collection(images, parts, harvest_of(graph), taught))

        harvests: list[Harvest] = []
        given, first = given_families(images), harvest_of(lowered)
        originals = classify(first, images, given[:1])
        right = originals == images.labels
        parts = split.widened(originals, images.labels, promise)

        shipped = at_precision(lowered, precision, images, split, progress)
        converted = None if shipped is lowered else precision
        answer, victim = refit_of(shipped) if refit else None, classifier
        if answer:
            # Attacks need gradients, so they aim at the float network's own refit.
            if in_float := refit_of(lowered) if converted and wanted.attacks else answer:
                victim = as_classifier(with_refit(lowered, in_float.layer), classifier)
            shipped = with_refit(shipped, answer.layer)
        if looks == 2:
            view = choose_view(first, given[0], parts, right)
            shipped = with_second_look(shipped, view, classifier.preparation, classifier.tensor)
        harvest = harvest_of(shipped)
        answers = classify(harvest, images, given)
        own_answers = classify(harvest, images, given, OWN_LOGITS) if answer else answers
        inaccuracy = accuracy_notes(
            images, classifier.classes, split, own_answers, originals, converted
        )
        correct = answers == images.labels

        planner = planner_for(correct)
        harmless = given + change_cameras(harvest, planner, given)
        so_far = Collection(images, parts, harvest, harmless)
        corrupted = corrupt_images(so_far, planner)
        attacked, unattacked = attack_images(so_far, planner, victim, processor)
        noisy = match_noise(harvest, planner, attacked) if feinman else []
        collection = replace(so_far, families=harmless + corrupted + attacked + noisy)

        training, doubts = training_for(
            collection, shipped, keep_degraded, references, bandwidth, seed, answer
        )
        if DEAD_FRAMES in wanted.families:
            training = with_dead_rule(training, promise)
        fitted = fit_detector(detector, training, shipped.own_dropout, progress)
        scores, checks = score_held_out(collection, fitted.model, progress)
        judged, promised = scores.under(promise, tuple(classifier.classes))

        notes = [*notes_without_paths(sets + reference_sets), *misfit, *images.notes]
        notes += [*harvest.notes, *inaccuracy, *unattacked, *doubts, *fitted.notes]
        notes += lessons_note(collection, bool(answer or fitted.opinion))
        notes += [NOTHING_TO_GAIN] if refit and not answer else []
        hinted = fitted.opinion if fitted.would_answer and not refit else None
        promised |= {
            "refit": "answer" if answer else "confidence" if fitted.opinion else None,
            "refit_gain": refit_gain(collection, hinted),
            "grouped": are_grouped(images.groups[split.labelled]),
            "skipped": skipped_kinds(wanted.families, ATTACKS),
        }
        self_test = self_test_vectors(
            harvest, fitted.model, classifier.preparation, scores.sample, shipped.precision
        )
        card = write_card(
            classifier,
            shipped,
            detector,
            harvest.provider,
            self_test,
            promised,
            images.fingerprints,
            notes,
        )
        advice = forecast(collection, correct) if bank and looks == 1 else None
        report = calibration_report(
            card, judged, collection, shipped.taps, group, keep_degraded, advice, seed, thumbnails
        )
        calibration = write_calibration(
            folder, card, shipped.model, fitted.model, scores, checks, report
        )
        harvest.discard_others(*harvests)
    return calibration
