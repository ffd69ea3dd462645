"""What the two paper benchmarks share: attacked images, and detectors on their activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from benchmarks.support.run import Arrays
from benchmarks.support.subjects import predict, to_images, to_pixels
from demur.data.image_set import ImageSet
from demur_calibrate.arrays import joined
from demur_calibrate.classifier.loading import load_classifier
from demur_calibrate.classifier.lowered import lower
from demur_calibrate.detectors.examples import Examples, Fitted, Training
from demur_calibrate.graph.running import Session
from demur_calibrate.options import InputOptions

Attack = Callable[[nn.Module, torch.Tensor, torch.Tensor], torch.Tensor]


def attacked(model: nn.Module, clean: Arrays, attack: Attack, count: int, batch: int) -> Arrays:
    """The first `count` correctly classified images, attacked."""
    torch.manual_seed(0)
    tried = slice(2 * count)
    sources = np.flatnonzero(predict(model, clean["images"][tried]) == clean["labels"][tried])[
        :count
    ]
    pixels, labels = to_pixels(clean["images"][sources]), torch.tensor(clean["labels"][sources])
    pairs = zip(pixels.split(batch), labels.long().split(batch), strict=True)
    images = np.concatenate([to_images(attack(model, x, y)) for x, y in pairs])
    return {"images": images, "labels": clean["labels"][sources], "sources": sources}


class Tapped:
    """A classifier lowered as `demur calibrate` lowers it."""

    def __init__(
        self, model: nn.Module | str, example: np.ndarray, dropout_passes: bool = False
    ) -> None:
        classifier = load_classifier(model, ImageSet("", [""], lambda _: example), InputOptions())
        self.lowered = lower(classifier, (), dropout_passes, seed=0)
        self._session = Session(self.lowered.model, self.lowered.batch)

    def activations(self, images: np.ndarray) -> Arrays:
        return self._session({"image": images})

    def training(self, examples: Examples, **settings: object) -> Training:
        return Training(examples, self.lowered.widths, list(self.lowered.taps.values()), **settings)


@dataclass(frozen=True)
class Part:
    """Activations of one set of images. Its rows share a group with their sources."""

    features: Arrays
    labels: np.ndarray
    sources: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        return self.features["logits"].argmax(1) != self.labels

    def examples(
        self, outcome: str, member: str, rows: np.ndarray | slice = slice(None)
    ) -> Examples:
        count = len(self.labels)
        described = np.full(count, outcome), np.full(count, member), self.labels, self.sources
        return Examples(self.features, *described)[rows]


def together(parts: Sequence[Examples]) -> Examples:
    columns = ("outcome", "member", "label", "group")
    features = joined([part.features for part in parts])
    return Examples(features, *(np.concatenate([getattr(p, c) for p in parts]) for c in columns))


def scores(fitted: Fitted, examples: Examples) -> np.ndarray:
    return Session(fitted.model, batch=32)(examples.features)["score"]


def held_out_scores(fit: Callable[[Examples], Fitted], examples: Examples) -> np.ndarray:
    """Two folds by source image: each half is scored by a detector fitted on the other."""
    result, odd = np.empty(len(examples)), examples.group % 2 == 1
    for half in (odd, ~odd):
        result[half] = scores(fit(examples[~half]), examples[half])
    return result
