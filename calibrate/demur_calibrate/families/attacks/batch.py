"""What an attack is given: images, their victim, and the means to draw its strength."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from demur_calibrate.classifier.tensors import LEVEL, Victim

MAX_BOUND = 96 * LEVEL  # past this an image no longer shows its class


@dataclass(frozen=True)
class Batch:
    victim: Victim
    rough_victim: Victim  # perhaps less exact, and faster
    pixels: Tensor
    labels: Tensor
    class_count: int
    unit: float  # the L-infinity bound at which about half of this model's answers flip
    kappa: float
    rng: np.random.Generator

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.pixels.device)

    def strengths(self, low: float, high: float) -> Tensor:
        """Log-uniform multiples of the unit, one for each image."""
        top = min(high * self.unit, MAX_BOUND)
        logs = math.log(min(low * self.unit, top / 2)), math.log(top)
        return self.tensor(np.exp(self.rng.uniform(*logs, len(self.pixels))))

    def bounds(self, low: float, high: float) -> Tensor:
        return (self.strengths(low, high) / LEVEL).round().clamp(min=1) * LEVEL

    def other_classes(self) -> Tensor:
        offsets = self.tensor(self.rng.integers(1, self.class_count, len(self.labels))).long()
        return (self.labels + offsets) % self.class_count

    @property
    def l2_per_linf(self) -> float:
        return math.sqrt(self.pixels[0].numel())
