"""Between uint8 images and the tensors that attacks work on: channels first, in 0..1."""

from collections.abc import Callable

import numpy as np
import torch

from demur.images.preparing import Pixels

LEVEL = 1 / 255
Victim = Callable[[torch.Tensor], torch.Tensor]  # pixels to logits


def to_unit(images: Pixels, device: torch.device | str = "cpu") -> torch.Tensor:
    return torch.tensor(images, device=device).permute(0, 3, 1, 2).contiguous() / 255


def to_images(pixels: torch.Tensor) -> Pixels:
    levels = (pixels.detach() * 255).round().clamp(0, 255).permute(0, 2, 3, 1)
    return np.ascontiguousarray(levels.cpu().numpy(), np.uint8)


def rounded(pixels: torch.Tensor) -> torch.Tensor:
    """What an 8-bit file would hold. Attacks judge this, since rounding can undo a small change."""
    return (pixels * 255).round() / 255


def per_image(values: torch.Tensor | float, pixels: torch.Tensor) -> torch.Tensor:
    as_tensor = torch.as_tensor(values, dtype=pixels.dtype, device=pixels.device)
    return as_tensor.expand(len(pixels)).reshape(-1, 1, 1, 1).clone()


def l2_norms(changes: torch.Tensor) -> torch.Tensor:
    return changes.square().sum((1, 2, 3), keepdim=True).sqrt()


def split_logits(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each image's logit for its label, and its logits with that one at minus infinity."""
    return logits.gather(1, labels[:, None])[:, 0], logits.scatter(1, labels[:, None], -torch.inf)


def odds_against(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """log((1 - p) / p): its gradient points where cross-entropy's does, but never vanishes."""
    own, others = split_logits(logits, labels)
    return others.logsumexp(1) - own
