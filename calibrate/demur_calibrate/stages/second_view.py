"""Choose the view for a second look, and tell what one would add."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from demur_calibrate.activations.collection import Collection
from demur_calibrate.activations.harvest import Harvest
from demur_calibrate.arrays import Indices
from demur_calibrate.classifier.views import VIEWS
from demur_calibrate.data.split import FIT, HELD_OUT, Split
from demur_calibrate.detectors.examples import FEWEST_ERRORS
from demur_calibrate.families.family import Family, given_families
from demur_calibrate.families.plan import ATTACK_PASSES
from demur_calibrate.figures.metrics import Floats, Ranking, limit_rejecting, softmax_doubt
from demur_calibrate.figures.outcomes import CHANGED, DATA

# Of mistakes and of good images, the most that are looked at again.
_TO_CHOOSE, _TO_FORECAST = (200, 250), (500, 1500)
_FORECAST_SHARE = 0.1  # of the run's passes
_FORECAST_RATE = 0.05


def choose_view(harvest: Harvest, split: Split) -> str:
    """The view whose logits, averaged with the image's, best tell the fit part's mistakes."""
    correct = harvest.answers == harvest.images.labels
    entries = _sample(split, FIT, correct, _TO_CHOOSE)
    first, *others = _logits(harvest, entries, list(VIEWS))
    doubts = np.array([_doubt(first, logits) for logits in others])
    if (~correct[entries]).sum() < FEWEST_ERRORS:  # then the one that shakes good answers least
        return list(VIEWS)[np.quantile(doubts[:, correct[entries]], 0.95, axis=1).argmin()]
    return list(VIEWS)[np.argmax([Ranking(d, ~correct[entries]).metrics()[0] for d in doubts])]


def forecast(collection: Collection) -> str | None:
    """A sentence for the report, unless it would cost too much or rest on too little."""
    harvest, split = collection.harvest, collection.split
    correct = harvest.answers == harvest.images.labels
    entries = _sample(split, HELD_OUT, correct, _TO_FORECAST)
    cost = len(VIEWS) * len(_sample(split, FIT, correct, _TO_CHOOSE)) + len(entries)
    spent = sum(len(f.sources) * (ATTACK_PASSES if f.attack else 1) for f in collection.families)
    wrong = ~correct[entries]
    if cost > _FORECAST_SHARE * spent or wrong.sum() < FEWEST_ERRORS:
        return None
    view = choose_view(harvest, split)
    first, viewed = _logits(harvest, entries, [view])
    doubts = _doubt(first, first), _doubt(first, viewed)
    alone, both = ((d[wrong] > limit_rejecting(_FORECAST_RATE, d[~wrong])).mean() for d in doubts)
    return (
        f"With a second look ({view}), softmax confidence catches {both:.0%} of {wrong.sum():,} "
        f"held-out mistakes for {_FORECAST_RATE:.0%} of right answers, and with one {alone:.0%}. "
        "That is a rough guide to --looks 2, which helps most on attacks, for twice the latency."
    )


def _sample(split: Split, part: int, correct: NDArray[np.bool_], most: tuple[int, int]) -> Indices:
    entries = np.random.default_rng(0).permutation(
        np.flatnonzero(split.labelled & (split.parts == part))
    )
    sides = entries[~correct[entries]], entries[correct[entries]]
    return np.sort(np.concatenate([side[:count] for side, count in zip(sides, most, strict=True)]))


def _logits(harvest: Harvest, entries: Indices, views: Sequence[str]) -> list[Floats]:
    """The logits of these entries of DATA as they are, then in each view."""
    data = given_families(harvest.images)[DATA]

    def family(view: str) -> Family:
        def render(at: int) -> NDArray[np.uint8]:
            return VIEWS[view].of(data.render(entries[at]))

        return Family(view, CHANGED, CHANGED, entries, entries, render)

    families = [*map(family, views)]
    harvest.gather("Trying second looks", families)
    reads = [harvest.read(data, np.isin(data.sources, entries)), *map(harvest.read, families)]
    return [np.concatenate([features["logits"] for _, features in read]) for read in reads]


def _doubt(first: Floats, second: Floats) -> Floats:
    """log((1 - p) / p) of the first answer, under the two looks' mean logits."""
    return softmax_doubt((first + second) / 2, first.argmax(1))
