"""Run attacks on one classifier, at strengths scaled to what flips its answers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from demur.format.fingerprints import fingerprint
from demur.images.preparing import Pixels
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.gradients import Twin, fast_on_this_cpu
from demur_calibrate.classifier.tensors import LEVEL, Victim, to_images, to_unit
from demur_calibrate.families.attacks.batch import Batch
from demur_calibrate.families.attacks.gradient import ascend
from demur_calibrate.families.attacks.table import ATTACKS, parse_attack


def flipping_bound(victim: Victim, pixels: Tensor, labels: Tensor) -> float:
    for levels in (1, 2, 4, 8, 12, 16, 24, 32, 48):
        bound = levels * LEVEL
        attacked = ascend(victim, pixels, labels, bound=bound, step=bound / 3, steps=5)
        with torch.no_grad():
            if (victim(attacked).argmax(1) != labels).float().mean() >= 0.5:
                return bound
    return 64 * LEVEL


@dataclass
class Attacker:
    twin: Twin
    device: torch.device
    class_count: int
    probe: Pixels  # correctly classified images of the fit part, which set the strengths
    probe_labels: Indices

    @property
    def recipe(self) -> str:
        return fingerprint(self.probe).hex() + self.probe_labels.tobytes().hex()

    @cached_property
    def _rough(self) -> Victim:
        return fast_on_this_cpu(self.twin, to_unit(self.probe[:2], self.device))

    @cached_property
    def _unit(self) -> float:
        labels = torch.tensor(self.probe_labels, device=self.device)
        return flipping_bound(self._rough, to_unit(self.probe, self.device), labels)

    def make(self, text: str, images: Pixels, labels: Indices, rng: np.random.Generator) -> Pixels:
        name, kappa = parse_attack(text)
        pixels, targets = to_unit(images, self.device), torch.tensor(labels, device=self.device)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            batch = Batch(
                self.twin, self._rough, pixels, targets, self.class_count, self._unit, kappa, rng
            )
            return to_images(ATTACKS[name].make(batch))
