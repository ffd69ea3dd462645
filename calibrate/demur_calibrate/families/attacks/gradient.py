"""FGSM, BIM and PGD: one batched loop. Results lie on the 8-bit grid, in the pixel range."""

from typing import Literal

import torch
from torch import Tensor

from demur_calibrate.classifier.tensors import Victim, l2_norms, odds_against, per_image, rounded


def ascend(
    victim: Victim,
    pixels: Tensor,
    labels: Tensor,
    *,
    bound: Tensor | float,
    step: Tensor | float,
    steps: Tensor | int,
    norm: Literal["linf", "l2"] = "linf",
    start: Tensor | None = None,
    targets: Tensor | None = None,
    stop_when_wrong: bool = False,
) -> Tensor:
    """Climb the loss within `bound` of each image, from an offset `start` in -1..1 of the bound.

    An L-infinity bound is rounded down to whole grey levels and holds exactly. An L2 bound holds
    before the final rounding. With `targets`, the loss is towards those classes instead.
    """
    bound, step = per_image(bound, pixels), per_image(step, pixels)
    if norm == "linf":
        bound = (bound * 255 + 1e-3).floor() / 255
    current = pixels.clone() if start is None else (pixels + start * bound).clamp(0, 1)
    rows = torch.arange(len(pixels), device=pixels.device)
    limits = per_image(steps, pixels).flatten()
    for turn in range(int(limits.max())):
        rows = rows[limits[rows] > turn]
        shown = rounded(current[rows]).requires_grad_()
        logits = victim(shown)
        going = logits.argmax(1) == labels[rows] if stop_when_wrong else rows >= 0
        if not going.any():
            break
        if targets is None:
            loss = odds_against(logits, labels[rows])
        else:
            loss = -odds_against(logits, targets[rows])
        gradient = torch.autograd.grad(loss.sum(), shown)[0][going].nan_to_num()
        rows = rows[going]
        change = current[rows] - pixels[rows]
        if norm == "linf":
            change = (change + step[rows] * gradient.sign()).clamp(-bound[rows], bound[rows])
        else:
            change = change + step[rows] * gradient / l2_norms(gradient).clamp_min(1e-20)
            change = change * (bound[rows] / l2_norms(change).clamp_min(1e-20)).clamp(max=1)
        current[rows] = (pixels[rows] + change).clamp(0, 1)
    return rounded(current)
