"""Carlini and Wagner's L2, L-infinity and L0 attacks, batched and untargeted.

All minimise distance + c * max(own logit - best other logit, -kappa) with Adam. Two departures from
the paper: pixels are clipped to their range rather than passed through tanh, which moves saturated
pixels far sooner; and success is judged on the 8-bit image. Where none is found, the image comes
back unchanged.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from demur_calibrate.classifier.tensors import (
    LEVEL,
    Victim,
    l2_norms,
    per_image,
    rounded,
    split_logits,
)


def _hinge(victim: Victim, shown: Tensor, labels: Tensor, kappa: float) -> tuple[Tensor, Tensor]:
    """Whether each image is wrong by more than kappa, and the gradient of its margin."""
    shown = shown.detach().requires_grad_()
    own, others = split_logits(victim(shown), labels)
    margin = own - others.amax(1)
    return margin.detach() < -kappa - 1e-4, torch.autograd.grad(margin.sum(), shown)[0].nan_to_num()


def _minimise(
    victim: Victim,
    pixels: Tensor,
    labels: Tensor,
    *,
    start: Tensor,
    weight: Tensor,
    rate: Tensor | float,
    steps: int,
    kappa: float,
    pull: Callable[[Tensor], Tensor] = lambda change: 2 * change,
    reach: Tensor | float = 1.0,
    distance: Callable[[Tensor], Tensor] | None = l2_norms,
) -> tuple[Tensor, Tensor]:
    """The best successful images met, and their distances (infinite where there was none).

    `pull` is the distance term's gradient; no value moves by more than `reach`. Without a
    `distance`, each image stops at its first success.
    """
    low, high = (pixels - reach).clamp(min=0), (pixels + reach).clamp(max=1)
    current, best = start.clamp(low, high), pixels.clone()
    best_distance = per_image(torch.inf, pixels)
    first, second = torch.zeros_like(pixels), torch.zeros_like(pixels)
    rows = torch.arange(len(pixels), device=pixels.device)
    for count in range(1, steps + 1):
        shown = rounded(current)
        wrong, push = torch.zeros_like(labels, dtype=torch.bool), torch.zeros_like(pixels)
        wrong[rows], push[rows] = _hinge(victim, shown[rows], labels[rows], kappa)
        reached = distance(shown - pixels) if distance else torch.zeros_like(best_distance)
        better = wrong & (reached < best_distance).flatten()
        best[better], best_distance[better] = shown[better], reached[better]
        if distance is None:
            rows = rows[~wrong[rows]]
            if not len(rows):
                break
        gradient = pull(current - pixels) + weight * push * ~wrong.view(-1, 1, 1, 1)
        first.lerp_(gradient, 0.1)
        second.lerp_(gradient.square(), 0.001)
        scale = (second / (1 - 0.999**count)).sqrt() + 1e-8
        current = (current - rate * first / (1 - 0.9**count) / scale).clamp(low, high)
    return best, best_distance


def carlini_wagner_l2(
    victim: Victim,
    pixels: Tensor,
    labels: Tensor,
    *,
    kappa: float = 0.0,
    rate: float = 0.02,
    searches: int = 5,
    steps: int = 40,
) -> Tensor:
    """c is searched for each image: tenfold until it succeeds, then by bisection."""
    best, best_distance = pixels.clone(), per_image(torch.inf, pixels)
    weight, low, high = (per_image(value, pixels) for value in (1.0, 0.0, torch.inf))
    for _ in range(searches):
        found, distance = _minimise(
            victim, pixels, labels, start=pixels, weight=weight, rate=rate, steps=steps, kappa=kappa
        )
        best = torch.where(distance < best_distance, found, best)
        best_distance = torch.minimum(distance, best_distance)
        high = torch.where(distance.isfinite(), weight, high)
        low = torch.where(distance.isfinite(), low, weight)
        between = torch.where(low > 0, (low * high).sqrt(), high / 10)
        weight = torch.where(high.isfinite(), between, weight * 10)
    return best


def carlini_wagner_linf(
    victim: Victim,
    pixels: Tensor,
    labels: Tensor,
    *,
    bound: float = 0.3,
    kappa: float = 0.0,
    rounds: int = 10,
    steps: int = 15,
) -> Tensor:
    """Penalise each value's excess over tau, and lower tau while the attack still succeeds."""
    best = pixels.clone()
    reach = per_image(int(bound * 255 + 1e-3) * LEVEL, pixels)
    rows = torch.arange(len(pixels), device=pixels.device)
    for attempt in range(rounds):
        tau = 0.8 * reach[rows]
        found, distance = _minimise(
            victim,
            pixels[rows],
            labels[rows],
            start=best[rows],
            weight=per_image(1000.0, pixels[rows]),
            rate=reach[rows] / (4 if attempt else 12),
            steps=steps if attempt else 3 * steps,
            kappa=kappa,
            pull=lambda change, tau=tau: change.sign() * (change.abs() > tau),  # type: ignore[misc]
            reach=reach[rows],
            distance=None,
        )
        succeeded = distance.isfinite().flatten()
        rows = rows[succeeded]
        best[rows] = found[succeeded]
        levels = ((best - pixels).abs().amax((1, 2, 3), keepdim=True) * 255).round()
        reach = (0.85 * levels).floor() * LEVEL
        rows = rows[reach.flatten()[rows] > 0]
        if not len(rows):
            break
    return best


def carlini_wagner_l0(
    victim: Victim,
    pixels: Tensor,
    labels: Tensor,
    *,
    kappa: float = 0.0,
    rounds: int = 40,
    steps: int = 20,
) -> Tensor:
    """Attack with the pixels still allowed, forbid the least useful of them, and repeat."""
    best = pixels.clone()
    allowed = torch.ones_like(pixels[:, :1])
    share = torch.full((len(pixels),), 0.4, device=pixels.device)
    rows = torch.arange(len(pixels), device=pixels.device)
    for _ in range(rounds):
        found, distance = _minimise(
            victim,
            pixels[rows],
            labels[rows],
            start=best[rows],
            weight=per_image(100.0, pixels[rows]),
            rate=0.1,
            steps=steps,
            kappa=kappa,
            reach=allowed[rows],
            distance=None,
        )
        succeeded = distance.isfinite().flatten()
        best[rows[succeeded]] = found[succeeded]
        share[rows[~succeeded]] /= 2  # too many went at once: try again with fewer
        rows = rows[share[rows] >= 0.1]
        if not len(rows):
            break
        change = best[rows] - pixels[rows]
        push = _hinge(victim, best[rows], labels[rows], kappa)[1]
        changed = change.abs().amax(1).flatten(1) > LEVEL / 2
        use = (push * change).sum(1).abs().flatten(1).masked_fill(~changed, -1)
        keep = (changed.sum(1) * (1 - share[rows])).floor()[:, None]
        ranks = use.argsort(dim=1, descending=True, stable=True).argsort(1)
        allowed[rows] = (ranks < keep).view(-1, *allowed.shape[1:]).to(allowed.dtype)
    return best
