"""How two guards differ on the same images. Pairing them cancels the luck of the sample."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.data.labels import folded_name
from demur_calibrate.figures.outcomes import DATA, DEGRADED, ERRORS, GOOD, IGNORED
from demur_calibrate.figures.scored import Scored

Mask = NDArray[np.bool_]
_Z = 1.96

Compared = dict[str, Any]  # JSON values


@dataclass(frozen=True)
class Side:
    """One guard's scores of every image. Both sides have the same rows."""

    scored: Scored
    classes: Sequence[str]

    def verdict(self, row: int) -> Compared:
        answer = self.classes[self.scored.predicted[row]]
        return {"answer": answer, "rejected": bool(self.scored.limit[row] < self.scored.score[row])}

    def worth(self, row: int) -> int:
        right = self.scored.predicted[row] == self.scored.label[row]
        return 0 if self.verdict(row)["rejected"] else 1 if right else -1


@dataclass(frozen=True)
class _Measure:
    """A share: of the images that `among` marks, those that `hits` does."""

    among: Callable[[Scored], Mask]
    hits: Callable[[Scored], Mask]
    more_is_better: bool = False


def _rejected(outcome: str) -> _Measure:
    return _Measure(lambda s: s.outcome == outcome, lambda s: s.rejected, outcome in ERRORS)


_OF_CLEAN = {
    "good images rejected": _rejected(GOOD),
    "accepted and wrong": _Measure(
        lambda s: s.family_index == DATA, lambda s: ~s.rejected & (s.outcome != GOOD)
    ),
}
_MEASURES = {
    "accuracy": _Measure(
        lambda s: (s.family_index == DATA) & (s.label >= 0), lambda s: s.outcome == GOOD, True
    ),
    **_OF_CLEAN,
    **{f"{kind} caught": _rejected(kind) for kind in ERRORS},
    "degraded images rejected": _rejected(DEGRADED),
}


def compare(new: Side, old: Side, given: int, name: Callable[[int, int], str]) -> Compared:
    """`given` families are the user's own, whose images `name` finds by family and position."""
    clean, classes = (new.scored.clean, old.scored.clean), {}
    for label in np.unique(clean[0].label[clean[0].label >= 0]):
        own = [side[clean[0].label == label] for side in clean]
        classes[new.classes[label]] = _differences(_OF_CLEAN, *own)
    overall = _differences(_MEASURES, new.scored, old.scored)
    changed: list[Compared] = []
    for row in np.flatnonzero(new.scored.family_index < given).tolist():
        before, after, label = old.verdict(row), new.verdict(row), new.scored.label[row]
        gain = new.worth(row) - old.worth(row)
        renamed = folded_name(before["answer"]) != folded_name(after["answer"])
        if gain or (renamed and new.worth(row) < 1):
            truth = new.classes[label] if label >= 0 else None
            image = name(new.scored.family_index[row], new.scored.position[row])
            change = "better" if gain > 0 else "worse" if gain < 0 else "other"
            changed.append(
                {"image": image, "label": truth, "old": before, "new": after, "change": change}
            )
    changed.sort(key=lambda one: (one["change"] != "worse", one["new"]["rejected"]))
    counts = dict(Counter(one["change"] for one in changed))
    return {"overall": overall, "classes": classes, "changed": changed, "changes": counts}


def _differences(measures: dict[str, _Measure], new: Scored, old: Scored) -> Compared:
    found = {name: _difference(measure, new, old) for name, measure in measures.items()}
    return {name: figure for name, figure in found.items() if figure}


def _difference(measure: _Measure, new: Scored, old: Scored) -> Compared | None:
    """The variance is that of each group's effect on the difference. Two imagined groups that
    differ keep a sample in which none does from claiming certainty."""
    groups, values, effects, counted = np.unique(new.group, return_inverse=True)[1], [], [], []
    for side in (new, old):
        among = measure.among(side) & (side.outcome != IGNORED)
        if not among.any():
            return None
        hits = measure.hits(side)
        values.append(float(hits[among].mean()))
        effects.append(np.bincount(groups, among * (hits - values[-1])) / among.sum())
        counted.append(len(np.unique(groups[among])))
    variance = float(((effects[0] - effects[1]) ** 2).sum()) + 2 / min(counted) ** 2
    value, margin = values[0] - values[1], _Z * variance**0.5
    better = (value > 0) == measure.more_is_better
    return {
        "new": values[0],
        "old": values[1],
        "value": value,
        "low": max(value - margin, -1.0),
        "high": min(value + margin, 1.0),
        "change": "unclear" if abs(value) <= margin else "better" if better else "worse",
    }
