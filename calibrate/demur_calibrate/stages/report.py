"""The report of a calibration."""

from collections.abc import Sequence

import numpy as np

from demur.format.card import Card
from demur.promises.refusal import RefusedError
from demur_calibrate.activations.collection import Collection
from demur_calibrate.detectors.table import DETECTORS
from demur_calibrate.figures.scored import Scored
from demur_calibrate.folder.suspects import Suspect
from demur_calibrate.report.page import render_report
from demur_calibrate.stages.request import DetectorChoice
from demur_calibrate.stages.second_view import forecast


def settings_of(choice: DetectorChoice, taps: Sequence[str]) -> dict[str, str]:
    """The detector's settings, as rows of the report."""
    settings = {}
    if "tap" in choice.detector.options:
        settings["Taps"] = ", ".join([*taps, "the penultimate layer"])
    if "degraded" in choice.detector.options:
        settings["Degraded images"] = "keep" if choice.keeps_degraded else "reject"
    return settings


def calibration_report(
    collection: Collection,
    settings: dict[str, str],
    suspects: Sequence[Suspect],
    thumbnails: bool,
    own: Scored | None,
    card: Card,
    judged: Scored,
    refusal: RefusedError | None = None,
) -> str:
    """The page, as HTML."""
    parts = np.bincount(collection.split.parts[collection.split.labelled], minlength=2)
    unit = "group" if card.grouped else "image"
    method = {
        "Labelled images": "{:,} to fit, {:,} held out".format(*parts),
        "Threshold": f"from {len(np.unique(judged.clean.group)):,} held-out {unit}s. So that "
        f"no {unit} vouches for itself, the figures judge each by a threshold set without it",
    }
    could_look_twice = "looks" in DETECTORS[card.detector].options and not card.view
    return render_report(
        "Calibration",
        card,
        judged,
        method | settings,
        collection.images if thumbnails else None,
        collection.families,
        forecast(collection) if could_look_twice else None,
        suspects=suspects,
        refusal=refusal,
        own=own,
    )
