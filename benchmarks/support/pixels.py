"""Torch networks on uint8 images, with none of demur's code."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torchvision import transforms


class PixelModel(nn.Module):
    """A network behind its normalisation: pixels in 0..1 to logits."""

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.normalise = transforms.Normalize(mean, std)
        self.eval().requires_grad_(False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.network(self.normalise(pixels))
        logits: torch.Tensor = getattr(output, "logits", output)
        return logits


class InBfloat16(nn.Module):
    """A model in bfloat16 on a processor that has it, and else unchanged."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
        with torch.autocast("cpu", torch.bfloat16, enabled=native):
            logits: torch.Tensor = self.model(pixels.contiguous(memory_format=torch.channels_last))
        return logits.float()


def to_pixels(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255


def to_images(pixels: torch.Tensor | np.ndarray) -> np.ndarray:
    levels = np.rint(np.asarray(pixels) * 255).astype(np.uint8)
    return np.ascontiguousarray(levels.transpose(0, 2, 3, 1))


def predict(model: nn.Module, images: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        batches = (to_pixels(images[start : start + 32]) for start in range(0, len(images), 32))
        return torch.cat([model(batch).argmax(1) for batch in batches]).numpy()
