"""What the user asked for, checked before any work starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import torch

from demur.data.group_names import group_names
from demur.data.image_set import ImageSet
from demur.errors import DemurError, require_choice
from demur.format.card import Precision
from demur.promises.promise import EscapeRates, Promise
from demur_calibrate.classifier.loading import ClassNames
from demur_calibrate.classifier.sources.table import ModelLike
from demur_calibrate.data.inputs import Data, Errors, for_a_promise, open_data, open_sets
from demur_calibrate.detectors.table import DETECTORS, Detector
from demur_calibrate.families.plan import Wanted
from demur_calibrate.figures.outcomes import CLEAN, DATA
from demur_calibrate.folder.calibration import check_output
from demur_calibrate.options import DEGRADED_CHOICES, InputOptions, PathLike


@dataclass(frozen=True)
class Request:
    model: ModelLike
    weights: PathLike | None
    class_names: ClassNames
    input_options: InputOptions
    data: Data
    ood: Data
    errors: Errors
    reference: Data
    group: str | None
    wanted: Wanted
    detector_name: str
    degraded: str | None
    taps: Sequence[str]
    looks: int
    refit: bool
    bandwidth: float | None
    main_promise: Promise  # escapes name classes, which only the model knows
    max_escape: EscapeRates
    precision: Precision
    folder: Path
    thumbnails: bool
    seed: int
    device: torch.device
    progress: bool

    def __post_init__(self) -> None:
        require_choice("--detector", self.detector_name, DETECTORS)
        require_choice(
            "--degraded", "keep" if self.degraded is None else self.degraded, DEGRADED_CHOICES
        )
        require_choice("--precision", self.precision, get_args(Precision))
        if self.looks not in (1, 2):
            raise DemurError(f"--looks {self.looks} is not possible. Give 1 or 2.")
        if self.bandwidth is not None and not 0 < self.bandwidth < math.inf:
            raise DemurError(f"--bandwidth {self.bandwidth} must be above 0. Or leave it out.")
        if self.seed < 0:
            raise DemurError(f"--seed {self.seed} is negative. Give 0 or more.")
        self._refuse_another_detectors_options()

    def _refuse_another_detectors_options(self) -> None:
        given = {
            "degraded": self.degraded,
            "tap": self.taps or None,
            "looks": self.looks if self.looks > 1 else None,
            "reference": self.reference,
            "bandwidth": self.bandwidth,
        }
        for name, owner in DETECTORS.items():
            for option in owner.options:
                if given[option] is not None and option not in self.detector.options:
                    raise DemurError(
                        f"The {self.detector_name} detector has no use for --{option}. "
                        f"Leave it out, or use --detector {name}."
                    )

    @property
    def detector(self) -> Detector:
        return DETECTORS[self.detector_name]

    @property
    def keeps_degraded(self) -> bool:
        return self.degraded != "reject"


@dataclass(frozen=True)
class Opened(Request):
    sets: list[tuple[str, ImageSet]]  # each with its kind
    reference_sets: list[tuple[str, ImageSet]]

    @property
    def data_set(self) -> ImageSet:
        return self.sets[DATA][1]


def open_inputs(request: Request) -> Opened:
    """No pixel is read yet."""
    check_output(request.folder)
    sets = for_a_promise(open_sets(request.data, request.ood, request.errors))
    group_names(sets[DATA][1], request.group, required=True)
    given = [] if request.reference is None else [request.reference]
    references = [(CLEAN, open_data(one, labelled=True)) for one in given]
    return Opened(**vars(request), sets=sets, reference_sets=references)
