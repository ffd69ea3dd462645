"""What the user asked for, checked before any work starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from demur.data.group_names import group_names
from demur.data.image_set import ImageSet
from demur.errors import DemurError, require_choice
from demur_calibrate.data.inputs import Data, Errors, for_a_promise, open_data, open_sets
from demur_calibrate.detectors.table import DETECTORS, Detector
from demur_calibrate.figures.outcomes import CLEAN, DATA
from demur_calibrate.options import DEGRADED_CHOICES

Sets = list[tuple[str, ImageSet]]  # each with its kind


@dataclass(frozen=True)
class DetectorChoice:
    """`--detector`, and the options that only some detectors have a use for."""

    name: str
    degraded: str | None
    taps: Sequence[str]
    looks: int
    reference: Data
    bandwidth: float | None

    def __post_init__(self) -> None:
        require_choice("--detector", self.name, DETECTORS)
        if self.degraded is not None:
            require_choice("--degraded", self.degraded, DEGRADED_CHOICES)
        if self.looks not in (1, 2):
            raise DemurError(f"--looks {self.looks} is not possible. Give 1 or 2.")
        if self.bandwidth is not None and not 0 < self.bandwidth < math.inf:
            raise DemurError(f"--bandwidth {self.bandwidth} must be above 0. Or leave it out.")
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
                        f"The {self.name} detector has no use for --{option}. "
                        f"Leave it out, or use --detector {name}."
                    )

    @property
    def detector(self) -> Detector:
        return DETECTORS[self.name]

    @property
    def keeps_degraded(self) -> bool:
        return self.degraded != "reject"


def check_seed(seed: int) -> None:
    if seed < 0:
        raise DemurError(f"--seed {seed} is negative. Give 0 or more.")


def open_inputs(
    data: Data, ood: Data, errors: Errors, reference: Data, group: str | None
) -> tuple[Sets, Sets]:
    """The given sets, with DATA first, and any `--reference`. No pixel is read yet."""
    sets = for_a_promise(open_sets(data, ood, errors))
    group_names(sets[DATA][1], group, required=True)
    if reference is None:
        return sets, []
    return sets, [(CLEAN, open_data(reference, labelled=True))]
