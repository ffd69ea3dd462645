"""One run of training, from the classifier's own weights.

Adam takes batches of slightly warped images. Each tensor's learning rate is a factor times its own
root mean square, since folded batch norms leave layers at very unlike scales. The loss is

    cross-entropy among the classes that DATA shows well, and the image's own
    + DISTILLING x the divergence from the original network on the other classes
    + STRANGERS x the cross-entropy of `--ood` images from even odds

The second term is learning without forgetting (Li and Hoiem 2016), and the third is outlier
exposure (Hendrycks et al. 2019). Without the second, classes that DATA lacks are unlearnt.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from demur.images.preparing import Pixels
from demur.promises.promise import Mask
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.finetuning.trainable import Trainable, Weights

STEPS = 200
BATCH, SCRAMBLED_BATCH, STRANGER_BATCH = 32, 16, 8
DISTILLING, STRANGERS = 2.0, 0.2
# The last layer's factor is at least this times the error rate, since it may have far to go.
HEAD_FACTOR = 0.3
# Of an image's logits. Some networks' run to thousands, which no softmax can learn.
_MOST_SPREAD = 5
TEMPERATURE = 2  # of distillation
# A class with under this share of the usual number of groups would be unlearnt like an absent one.
_COMMON, _FEWEST_GROUPS, _AMPLE_GROUPS = 1 / 3, 2, 20
_WARM_UP = 0.1  # of the steps
_TURN, _ZOOM, _SHIFT, _WARPED = math.radians(7), 0.08, 0.05, 0.75


@dataclass(frozen=True)
class Lesson:
    """What a run learns from."""

    images: Pixels
    labels: Indices  # -1 for a stranger
    is_present: Mask  # of each class: whether DATA shows enough of it to learn it afresh
    logit_scale: float  # that the loss applies
    error_rate: float  # of the classifier as it came

    @classmethod
    def of(cls, images: Pixels, labels: Indices, groups: Indices, logits: np.ndarray) -> "Lesson":
        """`logits` are the classifier's own, for those of the images that have a class."""
        classes = labels[labels >= 0]
        class_of_group = np.unique(np.c_[labels, groups][labels >= 0], axis=0)[:, 0]
        counts = np.bincount(class_of_group, minlength=logits.shape[1])
        usual = np.median(counts[class_of_group])  # of the typical group's class
        return cls(
            images,
            labels,
            is_present=counts >= np.clip(_COMMON * usual, _FEWEST_GROUPS, _AMPLE_GROUPS),
            logit_scale=_MOST_SPREAD / max(float(logits.std(1).mean()), _MOST_SPREAD),
            error_rate=float(np.mean(logits.argmax(1) != classes)),
        )


def train(
    trainable: Trainable,
    lesson: Lesson,
    factor: float,
    rng: np.random.Generator,
    advance: Callable[[], object],
) -> Weights:
    """The weights after a run at this learning-rate factor."""
    trainable.load(trainable.original)
    device, network = trainable.device, trainable.network
    original = None if lesson.is_present.all() else copy.deepcopy(network)
    is_present = torch.tensor(lesson.is_present, device=device)
    labelled, strangers = np.flatnonzero(lesson.labels >= 0), np.flatnonzero(lesson.labels < 0)
    optimiser = torch.optim.Adam(
        _rates(trainable, factor, HEAD_FACTOR * lesson.error_rate), fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (_WARM_UP * STEPS), 1) * (1 - step / STEPS)
    )
    order = np.concatenate(
        [rng.permutation(labelled) for _ in range(1 + STEPS * BATCH // len(labelled))]
    )

    def warped_at(rows: Indices) -> torch.Tensor:
        return _warped(to_unit(lesson.images[rows], device), rng)

    for rows in order[: STEPS * BATCH].reshape(STEPS, BATCH):
        parts = {"labelled": warped_at(rows)}
        if original:
            parts["scrambled"] = _scrambled(parts["labelled"][:SCRAMBLED_BATCH], rng)
        if len(strangers):
            parts["strangers"] = warped_at(rng.choice(strangers, STRANGER_BATCH))
        outputs = lesson.logit_scale * network(torch.cat([*parts.values()]))
        logits = dict(zip(parts, outputs.split([*map(len, parts.values())]), strict=True))

        labels = torch.tensor(lesson.labels[rows], device=device)
        rivals = is_present | functional.one_hot(labels, len(is_present)).bool()
        loss = functional.cross_entropy(logits["labelled"].masked_fill(~rivals, -torch.inf), labels)
        if original:
            with torch.no_grad():
                before = lesson.logit_scale * original(
                    torch.cat([parts["labelled"], parts["scrambled"]])
                )
            now = torch.cat([logits["labelled"], logits["scrambled"]])
            loss = loss + DISTILLING * _forgetting(now, before, is_present)
        if len(strangers):
            loss = loss - STRANGERS * logits["strangers"].log_softmax(1).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        advance()
    return trainable.weights()


def _rates(trainable: Trainable, factor: float, head_factor: float) -> list[dict[str, object]]:
    """Adam's group for each tensor. The last layer is the last matrix with a row for each class."""
    tensors = trainable.parameters
    outputs = {1, 2} if trainable.classes == 2 else {trainable.classes}  # a sigmoid has one
    heads = [name for name, t in tensors.items() if t.ndim > 1 and outputs.intersection(t.shape)]
    groups: list[dict[str, object]] = []
    for name, tensor in tensors.items():
        size = max(float(tensor.detach().square().mean().sqrt()), 1e-3)
        own = max(factor, head_factor) if name in heads[-1:] else factor
        groups.append({"params": [tensor], "lr": own * size})
    return groups


def _forgetting(now: torch.Tensor, before: torch.Tensor, is_present: torch.Tensor) -> torch.Tensor:
    """The Kullback-Leibler divergence of two batches of logits, with the present classes merged
    into one, so that training is free to move probability among those."""

    def merged(logits: torch.Tensor) -> torch.Tensor:
        logs = (logits / TEMPERATURE).log_softmax(1)
        return torch.cat([logs[:, is_present].logsumexp(1, True), logs[:, ~is_present]], 1)

    divergence = functional.kl_div(
        merged(now), merged(before), reduction="batchmean", log_target=True
    )
    return TEMPERATURE**2 * divergence


def _warped(pixels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Most images slightly turned, zoomed and shifted; the rest keep the camera's own sharpness.

    None is mirrored, since that turns a left-hand sign into a right-hand one.
    """
    draws = rng.uniform(-1, 1, (4, len(pixels))) * (rng.random(len(pixels)) < _WARPED)
    return _affine(pixels, _TURN * draws[0], 1 + _ZOOM * draws[1], _SHIFT * draws[2:])


def _scrambled(pixels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Images turned by any angle and blended in pairs, which reaches classes that DATA lacks."""
    count = len(pixels)
    turned = _affine(
        pixels, rng.uniform(-np.pi, np.pi, count), np.ones(count), np.zeros((2, count))
    )
    shares = torch.tensor(rng.random((count, 1, 1, 1)), dtype=pixels.dtype, device=pixels.device)
    return shares * turned + (1 - shares) * pixels.roll(1, 0)


def _affine(
    pixels: torch.Tensor, angles: np.ndarray, zooms: np.ndarray, shifts: np.ndarray
) -> torch.Tensor:
    """Each image turned by its angle, zoomed, and shifted by shares of its width and height."""
    height, width = pixels.shape[2:]
    cos, sin = np.cos(angles) / zooms, np.sin(angles) / zooms
    rows = [[cos, -sin * height / width, 2 * shifts[0]], [sin * width / height, cos, 2 * shifts[1]]]
    matrices = torch.tensor(
        np.moveaxis(np.array(rows), 2, 0), dtype=pixels.dtype, device=pixels.device
    )
    grid = functional.affine_grid(matrices, list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
