"""`calibrate`: from a model and labelled images to a calibration folder, stage by stage."""

from collections.abc import Sequence
from pathlib import Path

from demur.arguments import coerce_arguments
from demur.format.card import Precision
from demur.images.preparing import Resize
from demur.promises.promise import EscapeRates, Promise
from demur.promises.refusal import RefusedError
from demur_calibrate.classifier.loading import ClassNames
from demur_calibrate.classifier.sources.table import ModelLike
from demur_calibrate.data.inputs import (
    Data,
    Errors,
)
from demur_calibrate.devices import torch_device
from demur_calibrate.families.plan import Wanted
from demur_calibrate.folder.calibration import Calibration, claimed
from demur_calibrate.options import InputOptions, PathLike
from demur_calibrate.stages.answers import classify_images
from demur_calibrate.stages.card import make_promise
from demur_calibrate.stages.detector import fit_detector
from demur_calibrate.stages.errors import make_errors
from demur_calibrate.stages.folder import write_folder
from demur_calibrate.stages.network import load_network
from demur_calibrate.stages.parts import deal_images
from demur_calibrate.stages.refusal import with_report
from demur_calibrate.stages.request import Request, open_inputs
from demur_calibrate.stages.scores import score_held_out
from demur_calibrate.stages.shipping_graph import build_graph, widen_split
from demur_calibrate.stages.suspect_labels import review_labels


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
    request = Request(
        model=model,
        weights=weights,
        class_names=classes,
        input_options=InputOptions.of(size, resize, mean, std, bgr),
        data=data,
        ood=ood,
        errors=errors,
        reference=reference,
        group=group,
        wanted=Wanted.of(attacks, skip),
        detector_name=detector,
        degraded=degraded,
        taps=taps,
        looks=looks,
        refit=refit,
        bandwidth=bandwidth,
        main_promise=Promise().changed(false_reject, max_error, per_class, confidence),
        max_escape=max_escape,
        precision=precision,
        folder=Path(output),
        thumbnails=thumbnails,
        seed=seed,
        device=torch_device(device),
        progress=progress,
    )
    opened = open_inputs(request)
    loaded = load_network(opened)
    dealt = deal_images(loaded)
    with claimed(request.folder):
        classified = classify_images(dealt)
        reviewed = review_labels(classified)
        shipping = build_graph(widen_split(reviewed))
        harvested = make_errors(shipping)
        detected = fit_detector(harvested)
        measured = score_held_out(detected)
        try:
            promised = make_promise(measured, measured.promise)
        except RefusedError as refusal:
            raise with_report(measured, refusal) from None
        return write_folder(promised)
