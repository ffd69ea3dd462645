"""`calibrate`: from a model and labelled images to a calibration folder, stage by stage."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

from demur.arguments import coerce_arguments
from demur.errors import require_choice
from demur.format.card import Precision
from demur.images.preparing import Interpolation, Resize
from demur.promises.promise import EscapeRates, Promise
from demur.promises.refusal import RefusedError
from demur_calibrate.activations.collection import Collection
from demur_calibrate.activations.harvest import Harvests
from demur_calibrate.classifier.loading import ClassNames
from demur_calibrate.classifier.sources.table import ModelLike
from demur_calibrate.data.inputs import Data, Errors, error_pairs, notes_without_paths
from demur_calibrate.devices import torch_device
from demur_calibrate.families.family import DEAD_FRAMES, given_families
from demur_calibrate.families.plan import Planner, Wanted
from demur_calibrate.figures.outcomes import DATA
from demur_calibrate.folder.calibration import (
    WORK,
    Calibration,
    check_output,
    claimed,
    write_calibration,
)
from demur_calibrate.folder.suspects import write_suspects
from demur_calibrate.options import InputOptions, PathLike
from demur_calibrate.stages.card import make_card
from demur_calibrate.stages.detector import fit_detector
from demur_calibrate.stages.errors import make_errors
from demur_calibrate.stages.input_check import check_accuracy, check_input
from demur_calibrate.stages.network import check_precision, load_network
from demur_calibrate.stages.parts import deal_groups, hold_out_enough, read_images, tell_time_left
from demur_calibrate.stages.provenance import provenance
from demur_calibrate.stages.refusal import advice_on_labels, with_report
from demur_calibrate.stages.report import calibration_report, settings_of
from demur_calibrate.stages.request import DetectorChoice, check_seed, open_inputs
from demur_calibrate.stages.scores import own_answers, score_held_out
from demur_calibrate.stages.shipping_graph import build_graph
from demur_calibrate.stages.suspect_labels import suspect_labels
from demur_calibrate.stages.tuned_network import TUNING_PASSES, fine_tune


@coerce_arguments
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
    interpolation: Interpolation | None = None,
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
    finetune: bool = False,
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
    errors = error_pairs(errors)
    made_from, folder = provenance(calibrate, locals()), Path(output)
    input_options = InputOptions.of(size, resize, mean, std, bgr, interpolation)
    wanted = Wanted.of(attacks, skip)
    promise = Promise().changed(false_reject, max_error, per_class, confidence)
    processor = torch_device(device)
    choice = DetectorChoice(detector, degraded, taps, looks, reference, bandwidth)
    require_choice("--precision", precision, get_args(Precision))
    check_seed(seed)
    check_output(folder)
    sets, reference_sets = open_inputs(data, ood, errors, reference, group)

    labelled = sets[DATA][1]
    network = load_network(model, weights, classes, input_options, labelled, choice, seed, progress)
    check_precision(network, precision)
    names = network.classifier.classes
    promise = promise.with_escapes(max_escape, names)
    seconds_an_image, input_notes = check_input(network, labelled, wanted, seed, progress)

    images = read_images(sets, network.classifier, group, progress)
    split = deal_groups(images, network.graph.widths, promise, seed)
    references = None
    if reference_sets:
        references = read_images(reference_sets, network.classifier, ".*", progress)
    planner = Planner(
        images, split, network.graph.multiply_adds, wanted, seed, choice.detector.learns_cameras
    )
    if progress:
        tell_time_left(planner, seconds_an_image * looks, TUNING_PASSES if finetune else 0)

    with claimed(folder):
        harvests = Harvests(folder / WORK, images, processor, seed, progress)
        answers = harvests.of(network.graph).answers
        check_accuracy(answers, images, len(names))
        suspects = suspect_labels(harvests.of(network.graph), seed, progress)
        write_suspects(folder, suspects, names)  # at once, so that a refusal leaves it too
        split = hold_out_enough(split, answers, images, promise, refit or finetune)

        given = Collection(harvests.of(network.graph), split, given_families(images))
        tuning, tuning_notes = None, list[str]()
        if finetune:
            tuning, tuning_notes = fine_tune(network, given, choice, processor, seed, progress)
        shipping = build_graph(
            network, tuning, harvests, planner, split, precision, refit or finetune, looks, progress
        )
        network = shipping.network
        harvest = harvests.of(network.graph)
        collection, attack_notes = make_errors(
            network.classifier, harvest, planner, split, choice.detector.needs_noise, processor
        )
        spared = promise if DEAD_FRAMES in wanted.families else None
        fitted = fit_detector(choice, shipping, collection, references, spared, seed, progress)
        scores, checks = score_held_out(collection, fitted.model, progress)
        if shipping.refit or shipping.tuning:
            scores = replace(scores, own=own_answers(given))

        notes = [*notes_without_paths(sets + reference_sets), *input_notes, *images.notes]
        notes += [*harvest.notes, *tuning_notes, *shipping.notes, *attack_notes, *fitted.notes]
        settings = settings_of(choice, list(network.graph.taps))
        card_of = partial(
            make_card, shipping, detector, fitted, collection, scores, wanted, notes, made_from
        )
        report_of = partial(
            calibration_report, collection, settings, suspects, thumbnails, scores.own
        )
        try:
            card, judged = card_of(promise)
        except RefusedError as refusal:
            if not refusal.offers:
                raise
            offered = refusal.offers[0].promise
            advice = advice_on_labels(collection, scores, suspects, len(names), promise, offered)
            raise with_report(
                refusal, advice, partial(report_of, *card_of(offered)), folder
            ) from None

        graphs = network.graph.model, fitted.model
        written = write_calibration(folder, card, *graphs, scores, checks, report_of(card, judged))
        harvests.discard_others()
        return written
