"""Decide which errors to make for this classifier, and how many."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from demur.images.preparing import Pixels
from demur.promises.promise import Mask
from demur_calibrate.arrays import Indices
from demur_calibrate.data.catalogue import Catalogue
from demur_calibrate.data.split import FIT, HELD_OUT, Split
from demur_calibrate.families.attacks.attacker import Attacker
from demur_calibrate.families.attacks.table import ATTACKS, DEFAULT_ATTACKS, parse_attack
from demur_calibrate.families.corruptions import CORRUPTIONS
from demur_calibrate.families.family import (
    CAMERAS,
    Draw,
    Family,
    camera_families,
    corruption_family,
    drawing_from,
    generator,
    given_families,
    synthetic_ood_family,
    through_cameras,
    unskipped,
)
from demur_calibrate.families.noise import matched_noise
from demur_calibrate.families.synthetic_ood import OOD_RECIPES
from demur_calibrate.figures.outcomes import CHANGED, CLEAN, NOISY

# Of a family's budget. Its held-out images come first, then the rest in rounds, while they help.
_HELD_OUT_SHARE, _FIT_SHARE, _STOPS = 0.125, 0.75, (0.25, 0.5)
_FEWEST_FITTED = 24
ROUNDS = len(_STOPS) + 1
ATTACK_PASSES, _SLOW_ATTACK_PASSES = 12, 400  # what one image costs, roughly
_CHEAP, _RESNET18 = 1e8, 1.8e9  # multiply-adds. A cheap model gets every round
_LEAST_GAIN = 0.04  # in AUROC, that pays for another round on ResNet-18 or a costlier model


@dataclass(frozen=True)
class _Budget:
    """How many images of one family to make: fewer for a costly classifier or a small data set."""

    fewest: int
    for_resnet18: int
    most: int
    per_image: float


_CORRUPTION = _Budget(60, 200, 800, 0.2)
_SYNTHETIC_OOD = _Budget(30, 80, 500, 0.1)
_ATTACK = _Budget(64, 256, 1600, 0.3)
_SLOW_ATTACK = _Budget(24, 32, 300, 0.1)
_CAMERA = _Budget(60, 200, 1500, 0.25)


@dataclass(frozen=True)
class Wanted:
    families: set[str]  # those that are not skipped
    attacks: list[str]  # to make, as the user wrote them

    @classmethod
    def of(cls, attacks: Sequence[str], skip: Sequence[str]) -> "Wanted":
        families, named = unskipped(skip, ATTACKS), dict.fromkeys(attacks or DEFAULT_ATTACKS)
        return cls(families, [text for text in named if parse_attack(text)[0] in families])


@dataclass(frozen=True)
class Planner:
    images: Catalogue
    split: Split  # before any promise widens it, so that all promises share their errors
    multiply_adds: int
    wanted: Wanted
    seed: int
    teach_cameras: bool

    @property
    def always_fitted(self) -> Indices:
        """DATA's entries that are in the fit part under every promise, in shuffled order."""
        return self.split.always_fitted()

    def _count(self, budget: _Budget) -> float:
        affordable = budget.for_resnet18 * (_RESNET18 / max(self.multiply_adds, 1)) ** 0.5
        available = budget.per_image * self.split.labelled.sum()
        return float(np.clip(min(affordable, available), budget.fewest, budget.most))

    @property
    def least_gain(self) -> float:
        cost = min(self.multiply_adds / _RESNET18, 1)
        return _LEAST_GAIN * cost if self.multiply_adds > _CHEAP else -np.inf

    def _sizes(self, budget: _Budget) -> tuple[int, int]:
        """Held out, and the most to fit on."""
        count = self._count(budget)
        return round(max(_HELD_OUT_SHARE * count, budget.fewest / 4)), round(_FIT_SHARE * count)

    def _stops(self, budget: _Budget) -> tuple[int, ...]:
        held_out, fitted = self._sizes(budget)
        return tuple(held_out + max(round(share * fitted), _FEWEST_FITTED) for share in _STOPS)

    def _draw(self, budget: _Budget, among: Mask | None = None) -> Draw:
        usable = self.split.labelled & (self.images.labels >= 0 if among is None else among)
        fit, test = (
            np.flatnonzero(usable & (self.split.parts == part)) for part in (FIT, HELD_OUT)
        )
        return drawing_from(*zip((test, fit), self._sizes(budget), strict=True))

    def work(self, every_round: bool) -> tuple[int, int]:
        """Roughly: the images to harvest, and the classifier's passes that they take."""

        def made(budget: _Budget, names: Iterable[str]) -> int:
            count = sum(self._sizes(budget)) if every_round else self._stops(budget)[0]
            return count * len([name for name in names if name in self.wanted.families])

        given = given_families(self.images)
        plain = sum(len(family.sources) for family in given + self.camera_changes(given))
        plain += made(_CORRUPTION, CORRUPTIONS) + made(_SYNTHETIC_OOD, OOD_RECIPES)
        names = [parse_attack(text)[0] for text in self.wanted.attacks]
        slow = made(_SLOW_ATTACK, [name for name in names if ATTACKS[name].slow])
        fast = made(_ATTACK, [name for name in names if not ATTACKS[name].slow])
        return plain + fast + slow, plain + ATTACK_PASSES * fast + _SLOW_ATTACK_PASSES * slow

    def camera_changes(self, given: Sequence[Family]) -> list[Family]:
        """Held-out images after each change, and a changed copy of every given image to fit on."""
        if CAMERAS not in self.wanted.families:
            return []
        held_out = np.flatnonzero(self.split.labelled & (self.split.parts == HELD_OUT))
        sources = generator(self.seed, CAMERAS).permutation(held_out)[: round(self._count(_CAMERA))]
        return camera_families(self.images, sources, self.seed) + self.changed_copies(given)

    def changed_copies(self, given: Sequence[Family]) -> list[Family]:
        taught = self.teach_cameras and CAMERAS in self.wanted.families
        return [self._changed_copy(family) for family in given if taught]

    def _changed_copy(self, given: Family) -> Family:
        sources = given.sources[self.split.parts[given.sources] == FIT]
        copy = replace(
            given,
            name=f"changed {given.name}",
            member=CHANGED if given.member == CLEAN else given.member,
            sources=sources,
            partners=sources,
            render=lambda at: self.images.pixels(sources[at]),
            only_fitted=True,
        )
        return through_cameras(copy, np.ones(len(sources), bool), self.seed)

    def _half_changed(self, family: Family) -> Family:
        """As given images are, with their changed copies."""
        if not (self.teach_cameras and CAMERAS in self.wanted.families):
            return family
        half = generator(self.seed, CAMERAS + family.name).random(len(family.sources)) < 0.5
        return through_cameras(family, half & (self.split.parts[family.sources] == FIT), self.seed)

    def corruptions_and_synthetic_ood(self) -> list[Family]:
        sorts = (
            (CORRUPTIONS, corruption_family, _CORRUPTION),
            (OOD_RECIPES, synthetic_ood_family, _SYNTHETIC_OOD),
        )
        families = [
            replace(
                make(self.images, name, self._draw(budget), self.seed), stops=self._stops(budget)
            )
            for names, make, budget in sorts
            for name in names
            if name in self.wanted.families
        ]
        return [*map(self._half_changed, families)]

    def attacks(self, attacker: Attacker, correct: Mask) -> list[Family]:
        return [
            self._half_changed(self._attack(text, attacker, correct))
            for text in self.wanted.attacks
        ]

    def _attack(self, text: str, attacker: Attacker, correct: Mask) -> Family:
        attack = ATTACKS[parse_attack(text)[0]]
        budget = _SLOW_ATTACK if attack.slow else _ATTACK
        sources, _ = self._draw(budget, correct)(generator(self.seed, text))

        def make(images: Pixels, positions: Indices) -> Pixels:
            rng = generator(self.seed, text, int(positions[0]))
            return attacker.make(text, images, self.images.labels[sources[positions]], rng)

        def render(at: int) -> Pixels:
            return self.images.pixels(sources[at])

        return Family(
            text,
            "adversarial",
            attack.member,
            sources,
            sources,
            render,
            make,
            attacker.recipe,
            stops=self._stops(budget),
        )

    def noise_like(self, attack: Family, sizes: NDArray[np.float32]) -> Family:
        sparse = ATTACKS[parse_attack(attack.name)[0]].sparse
        name = f"noise like {attack.name}"

        def render(at: int) -> Pixels:
            return matched_noise(
                attack.render(at), sizes[at], sparse, generator(self.seed, name, at)
            )

        recipe = sizes.tobytes().hex()
        return Family(name, NOISY, NOISY, attack.sources, attack.sources, render, recipe=recipe)
