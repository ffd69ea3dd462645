"""`calibrate`: from a model and labelled images to a calibration folder."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from demur.engine.providers import short_name
from demur.errors import DemurError
from demur.format import fingerprints
from demur.format.card import FORMAT, KINDS, Card, Precision
from demur.format.synthetic import synthetic_image
from demur.images.preparing import Resize
from demur.limits import MAX_CARD_BYTES
from demur.promises.binomial import CONFIDENCE
from demur.version import __version__
from demur_calibrate.activations.collection import Collection
from demur_calibrate.classifier.loading import Classifier, load_classifier
from demur_calibrate.classifier.sources.table import ModelLike
from demur_calibrate.data.catalogue import Catalogue, catalogue
from demur_calibrate.data.inputs import Data, Errors, open_data, open_sets
from demur_calibrate.detectors.table import DETECTORS
from demur_calibrate.devices import torch_device
from demur_calibrate.figures.outcomes import CLEAN
from demur_calibrate.files import npz_bytes
from demur_calibrate.folder import calibration as folder
from demur_calibrate.folder.calibration import Calibration
from demur_calibrate.graph.queries import opset_of
from demur_calibrate.graph.running import Session
from demur_calibrate.options import Options
from demur_calibrate.progress import progress_bar
from demur_calibrate.report.page import render_report
from demur_calibrate.stages.card import SELF_TEST_CANDIDATES, self_test_vectors
from demur_calibrate.stages.collect import chosen_families, collect, lower_for
from demur_calibrate.stages.fit import training_for
from demur_calibrate.stages.score import score_held_out

PathLike = str | os.PathLike[str]


def calibrate(
    model: ModelLike,
    data: Data,
    output: PathLike,
    *,
    weights: PathLike | None = None,
    classes: PathLike | Sequence[str] | None = None,
    group: str | None = None,
    size: int | tuple[int, int] | None = None,
    resize: Resize | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    ood: Data = (),
    errors: Errors = (),
    attacks: Sequence[str] = (),
    skip: Sequence[str] = (),
    detector: str = "bank",
    degraded: str = "keep",
    taps: Sequence[str] = (),
    reference: Data = None,
    bandwidth: float | None = None,
    false_reject: float = 0.05,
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
    options = Options(
        weights=None if weights is None else Path(weights),
        classes=Path(classes)
        if isinstance(classes, str | os.PathLike)
        else list(classes or ()) or None,
        group=group,
        size=(size, size) if isinstance(size, int) else size,
        resize=resize,
        mean=None if mean is None else tuple(np.ravel(mean).tolist()),
        std=None if std is None else tuple(np.ravel(std).tolist()),
        attacks=_names(attacks),
        skip=_names(skip),
        detector=detector,
        degraded=degraded,
        taps=_names(taps),
        bandwidth=bandwidth,
        false_reject=false_reject,
        thumbnails=thumbnails,
        precision=precision,
        seed=seed,
        device=device,
    )
    # Mistakes in the arguments are refused before any long step.
    if detector != "feinman" and (reference is not None or bandwidth):
        raise DemurError("--reference and --bandwidth belong to --detector feinman. Add it.")
    chosen_families(options)
    attack_device = torch_device(device)
    folder.check_output(Path(output))
    sets = open_sets(data, ood, errors)
    reference_set = None if reference is None else open_data(reference, labelled=True)

    with progress_bar("Lowering the model", 1, progress) as bar:
        classifier = load_classifier(model, sets[0][1], options)
        lowered = lower_for(classifier, options)
        bar.update()
    known = classifier.preparation, classifier.classes, classifier.aliases
    images = catalogue(sets, *known, group, progress)
    references = reference_set and catalogue([(CLEAN, reference_set)], *known, None, progress)
    with folder.claimed(Path(output)) as work:
        collection = collect(classifier, lowered, images, options, attack_device, work, progress)
        result = _finish(
            classifier, collection, references or None, options, Path(output), progress
        )
        collection.harvest.discard_others()
    return result


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _finish(
    classifier: Classifier,
    collection: Collection,
    reference: Catalogue | None,
    options: Options,
    output: Path,
    progress: bool,
) -> Calibration:
    lowered, classes = collection.lowered, tuple(classifier.classes)
    training, notes = training_for(collection, options, reference)
    with progress_bar("Fitting and scoring", 2, progress) as bar:
        fitted, msp = DETECTORS[options.detector](training), DETECTORS["msp"](training)
        bar.update()
        scores, checks = score_held_out(collection, fitted.model, msp.model, options.seed)
        bar.update()
    if options.detector == "feinman" and not lowered.own_dropout:
        notes.append(
            "The network has no dropout, so masks of rate 0.5 are on its penultimate layer."
        )

    seeds = range(SELF_TEST_CANDIDATES)
    synthetic = collection.harvest.run(
        np.stack([synthetic_image(n, classifier.preparation) for n in seeds])
    )
    verdicts = Session(fitted.model, batch=8)(synthetic)
    card = Card(
        format=FORMAT,
        demur_version=__version__,
        classes=classes,
        class_aliases=classifier.aliases,
        preparation=classifier.preparation,
        input="uint8",
        tensor=classifier.tensor,
        one_at_a_time=lowered.one_at_a_time,
        opset=opset_of(lowered.model),
        precision=lowered.precision,
        detector=options.detector,
        kinds=KINDS,
        provider=short_name(collection.provider),
        confidence=CONFIDENCE,
        notes=(*collection.notes, *notes, *fitted.notes),
        self_test=self_test_vectors(
            synthetic["logits"], verdicts, scores.promise, lowered.precision
        ),
        fingerprints=fingerprints.pack(collection.images.fingerprints),
        **scores.card_fields(options.false_reject, classes),
    )
    if len(card.to_json().encode()) > MAX_CARD_BYTES:
        raise DemurError("The class names make the card too large. Give shorter --classes.")
    parts = np.bincount(collection.split.parts[collection.split.labelled], minlength=3)
    method = {
        "Labelled images": "{:,} to fit, {:,} to set the threshold, {:,} to test".format(*parts),
        "Threshold": f"from {len(scores.promise):,} correctly classified images, one a group",
        "Groups": options.group or "each image with its copies",
        "Taps": ", ".join([*lowered.taps, "the penultimate layer"]),
        "Degraded images": options.degraded,
        "Seed": str(options.seed),
    }
    report = render_report(
        "Calibration",
        card,
        scores.test,
        method,
        collection.images if options.thumbnails else None,
        collection.families,
    )
    contents = {
        folder.CLASSIFIER: lowered.model.SerializeToString(),
        folder.DETECTOR: fitted.model.SerializeToString(),
        folder.SCORES: scores.to_bytes(),
        folder.CHECKS: npz_bytes(checks),
    }
    return folder.write_calibration(output, card, contents, report)
