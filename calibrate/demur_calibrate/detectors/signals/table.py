"""The signals that `bank` reads. A new one is a file beside this, and a row here."""

from collections.abc import Callable

from demur_calibrate.detectors.signals import confidence, gaussians, looks, margins, opinion
from demur_calibrate.detectors.signals.signal import Evidence, Signal

SIGNALS: list[Callable[[Evidence], Signal]] = [
    opinion.second_opinion,
    looks.second_look,
    confidence.confidence,
    gaussians.distances,
    margins.margins,
]
