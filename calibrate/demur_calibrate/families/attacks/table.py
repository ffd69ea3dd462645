"""The attacks that calibration can make, each at mixed strengths. A new one is a row of ATTACKS."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from demur.errors import DemurError, require_choice
from demur_calibrate.classifier.tensors import LEVEL
from demur_calibrate.families.attacks import carlini_wagner
from demur_calibrate.families.attacks.batch import MAX_BOUND, Batch
from demur_calibrate.families.attacks.gradient import ascend
from demur_calibrate.families.attacks.jsma import jsma


def _fgsm(batch: Batch) -> Tensor:
    bound = batch.bounds(1, 16)
    return ascend(batch.rough_victim, batch.pixels, batch.labels, bound=bound, step=bound, steps=1)


def _bim_a(batch: Batch) -> Tensor:
    bound, step = min(8 * batch.unit, MAX_BOUND), batch.bounds(1 / 12, 1 / 3)
    arguments = batch.victim, batch.pixels, batch.labels
    return ascend(*arguments, bound=bound, step=step, steps=40, stop_when_wrong=True)


def _bim_l2(batch: Batch) -> Tensor:
    step = batch.strengths(1 / 16, 1 / 2).clamp(min=LEVEL / 6) * batch.l2_per_linf
    arguments = batch.victim, batch.pixels, batch.labels
    return ascend(*arguments, bound=20 * step, step=step, steps=20, norm="l2", stop_when_wrong=True)


def _fixed_steps(batch: Batch, l2: bool = False, random: bool = False) -> Tensor:
    steps = batch.tensor(batch.rng.choice([2, 3, 5, 8, 12], len(batch.pixels)))
    bound = batch.strengths(0.7, 6) * batch.l2_per_linf if l2 else batch.bounds(1, 10)
    start = batch.tensor(batch.rng.uniform(-1, 1, batch.pixels.shape))
    return ascend(
        batch.rough_victim,
        batch.pixels,
        batch.labels,
        bound=bound,
        step=bound * (2.5 / steps).clamp(max=0.7),
        steps=steps,
        norm="l2" if l2 else "linf",
        start=start if random and not l2 else None,
        targets=batch.other_classes() if random and batch.rng.random() < 0.35 else None,
    )


def _minimal(attack: Callable[..., Tensor]) -> Callable[[Batch], Tensor]:
    return lambda batch: attack(batch.victim, batch.pixels, batch.labels, kappa=batch.kappa)


@dataclass(frozen=True)
class Attack:
    make: Callable[[Batch], Tensor]
    member: str  # the member of `bank` that learns it
    slow: bool = False
    sparse: bool = False


ATTACKS = {
    "fgsm": Attack(_fgsm, "one-step attack"),
    "bim-a": Attack(_bim_a, "minimal attack"),
    "bim-b": Attack(_fixed_steps, "iterated attack"),
    "pgd": Attack(lambda batch: _fixed_steps(batch, random=True), "iterated attack"),
    "bim-l2": Attack(_bim_l2, "minimal attack"),
    "pgd-l2": Attack(lambda batch: _fixed_steps(batch, l2=True, random=True), "iterated attack"),
    "jsma": Attack(
        lambda batch: jsma(batch.victim, batch.pixels, batch.other_classes()),
        "sparse attack",
        slow=True,
        sparse=True,
    ),
    "cw-l0": Attack(
        _minimal(carlini_wagner.carlini_wagner_l0), "sparse attack", slow=True, sparse=True
    ),
    "cw-l2": Attack(_minimal(carlini_wagner.carlini_wagner_l2), "minimal attack", slow=True),
    "cw-linf": Attack(_minimal(carlini_wagner.carlini_wagner_linf), "minimal attack", slow=True),
}
DEFAULT_ATTACKS = tuple(name for name, attack in ATTACKS.items() if not attack.slow)


def parse_attack(text: str) -> tuple[str, float]:
    """`NAME`, or `cw-l2:KAPPA` for a C&W attack that must win by a margin of logits."""
    name, _, kappa = text.partition(":")
    require_choice("--attack", name, ATTACKS)
    if kappa and not (name.startswith("cw-") and kappa.replace(".", "", 1).isdecimal()):
        raise DemurError(f"--attack {text} is not understood. Only C&W takes a kappa: cw-l2:10.")
    return name, float(kappa or 0)
