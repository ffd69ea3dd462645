"""Papernot et al.'s saliency-map attack, batched."""

import torch
from torch import Tensor

from demur_calibrate.classifier.tensors import Victim, odds_against, rounded


def jsma(
    victim: Victim, pixels: Tensor, targets: Tensor, *, theta: float = 1.0, gamma: float = 0.1
) -> Tensor:
    """Raise the most salient pair of values by theta until the target class wins, or until a
    share gamma of the values has changed.

    On softmax outputs the other classes' gradients sum to minus the target's, so the best pair is
    simply the two largest gradients, and no table of pairs is needed. Images larger than
    32 x 32 x 3 change proportionally more values in each step.
    """
    current = pixels.clone().flatten(1)
    values = current.shape[1]
    at_once = 2 * max(1, values // 3072)
    free = current < 1
    rows = torch.arange(len(pixels), device=pixels.device)
    for _ in range(int(gamma * values) // at_once):
        shown = current[rows].requires_grad_()
        logits = victim(shown.view(-1, *pixels.shape[1:]))
        going = logits.argmax(1) != targets[rows]
        if not going.any():
            break
        [gradient] = torch.autograd.grad(-odds_against(logits, targets[rows]).sum(), shown)
        rows = rows[going]
        chosen = gradient[going].masked_fill(~free[rows], -torch.inf).topk(at_once).indices
        places = rows[:, None], chosen
        current[places] = rounded((current[places] + theta).clamp(max=1))
        free[places] = False
    return current.view_as(pixels)
