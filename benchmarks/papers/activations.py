"""What the two papers' benchmarks share: attacked images, and detectors on their activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from torch import nn

from benchmarks.support.cache import Arrays, Cache
from demur.data.image_set import ImageSet
from demur_calibrate.arrays import joined
from demur_calibrate.classifier.loading import load_classifier
from demur_calibrate.classifier.lowered import lower
from demur_calibrate.data.split import group_folds
from demur_calibrate.detectors.examples import Examples, Fitted, Training
from demur_calibrate.graph.running import Session
from demur_calibrate.options import InputOptions

BANK_HEADER = ["Paper", "Data", "Its detector, held out", "`bank`, held out"]


class Tapped:
    """A classifier lowered as `demur calibrate` lowers it."""

    def __init__(
        self, model: nn.Module, example: np.ndarray, cache: Cache, dropout_passes: bool = False
    ) -> None:
        classifier = load_classifier(model, ImageSet("", [""], lambda _: example), InputOptions())
        self.lowered, self._cache = lower(classifier, (), dropout_passes, seed=0), cache

    def activations(self, images: np.ndarray) -> Arrays:
        return self._cache(
            activations_of, self.lowered.model.SerializeToString(), self.lowered.batch, images
        )

    def training(
        self, examples: Examples, reference: Examples | None = None, bandwidth: float | None = None
    ) -> Training:
        widths, tap_widths = self.lowered.widths, list(self.lowered.taps.values())
        return Training(examples, widths, tap_widths, reference, bandwidth)


def activations_of(model: bytes, batch: int, images: np.ndarray) -> Arrays:
    return Session(onnx.load_from_string(model), batch)({"image": images})


@dataclass(frozen=True)
class Harvested:
    """Activations of one set of images. Its rows share a group with their sources."""

    features: Arrays
    labels: np.ndarray
    sources: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        return np.asarray(self.features["logits"].argmax(1) != self.labels)

    def examples(
        self, outcome: str, member: str, rows: np.ndarray | slice = slice(None)
    ) -> Examples:
        count = len(self.labels)
        described = np.full(count, outcome), np.full(count, member), self.labels, self.sources
        return Examples(self.features, *described, group_folds(self.labels, self.sources))[rows]


def together(parts: Sequence[Examples]) -> Examples:
    columns = ("outcome", "member", "label", "group")
    features = joined([part.features for part in parts])
    outcome, member, label, group = (
        np.concatenate([getattr(part, column) for part in parts]) for column in columns
    )
    return Examples(features, outcome, member, label, group, group_folds(label, group))


def scores(fitted: Fitted, examples: Examples) -> np.ndarray:
    return Session(fitted.model, batch=32)(examples.features)["score"]


def held_out_scores(fit: Callable[[Examples], Fitted], examples: Examples) -> np.ndarray:
    """Two folds by source image: each half is scored by a detector fitted on the other."""
    result, odd = np.empty(len(examples)), examples.group % 2 == 1
    for half in (odd, ~odd):
        seen = examples[~half]
        seen = replace(seen, fold=group_folds(seen.label, seen.group))
        result[half] = scores(fit(seen), examples[half])
    return result
