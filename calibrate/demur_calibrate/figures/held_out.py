"""The held-out figures of one guard at one threshold, as plain JSON values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from demur.field.tracks import Track
from demur.format.card import KINDS, OperatingPoint
from demur.promises.binomial import CONFIDENCE
from demur.promises.figures import Figures, Interval, KindFigures
from demur.promises.intervals import grouped_interval, share
from demur.promises.measuring import clean_figures
from demur.promises.promise import Promise
from demur.verdict import Verdict
from demur_calibrate.figures.metrics import Floats, Ranking, augrc, group_resamples, limit_rejecting
from demur_calibrate.figures.outcomes import CHANGED, DEGRADED, GOOD, SYNTHETIC_OOD, reason_for
from demur_calibrate.figures.scored import Scored

_TAILS = (2.5, 97.5)
_SEVERAL = 2.5


def held_out_figures(
    scored: Scored, classes: Sequence[str], promise: Promise, own: Scored | None = None
) -> Figures:
    """`own` has the classifier's answers to the user's images, where the guard's are learnt."""
    clean, good, degraded = scored.clean, scored.only(GOOD), scored.only(DEGRADED)
    figures, strangers = clean_figures(clean.as_sample, clean.rejected, promise), scored.only("ood")
    for escape, of_escape in zip(promise.escapes, figures["escapes"], strict=True):
        passed = ~strangers.rejected & (strangers.predicted == escape.index)
        of_escape["ood"] = share(passed, strangers.group)
    # Softmax confidence is always allowed to reject just as many good images as the guard does.
    msp_limit = limit_rejecting(good.rejected.mean(), good.msp_score)
    kinds = {k: _kind_figures(scored.only(GOOD, k), k, msp_limit) for k in scored.error_kinds}
    # Synthetic OOD images are easy, so they never flatter the headline.
    real = [kinds[kind] for kind in kinds if kind != SYNTHETIC_OOD]
    return {
        **figures,
        "caught": _mean([kind["caught"]["value"] for kind in real]),
        "per_thousand": _beside_the_network(scored, own or scored),
        "before_learning": own is not None,
        "degraded_rejected": share(degraded.rejected, degraded.group),
        "augrc": augrc(clean.score, clean.outcome != GOOD),
        "msp": {
            "caught": _mean([kind["msp"]["caught"] for kind in real]),
            "degraded_rejected": _mean(degraded.msp_score > msp_limit),
            "accepted_accuracy": _mean(clean.outcome[clean.msp_score <= msp_limit] == GOOD),
            "augrc": augrc(clean.msp_score, clean.outcome != GOOD),
        },
        "kinds": kinds,
        "tracks": track_figures(clean),
        "reasons": _reasons(scored),
        "camera_changes": _camera_changes(good, scored.only(CHANGED)),
        "risk_coverage": [
            {"coverage": float(coverage), "risk": float(risk)}
            for coverage, risk in zip(
                *risk_coverage(clean.score, clean.outcome != GOOD, 10), strict=True
            )
        ],
        "most_rejected_classes": _most_rejected(good, classes),
        "classes": _by_class(clean, classes),
        "overcharged": _overcharged(good, classes, promise),
    }


def _mean(values: ArrayLike) -> float | None:
    return float(np.mean(np.asarray(values))) if np.size(values) else None


def _beside_the_network(guarded: Scored, own: Scored) -> dict[str, dict[str, float]]:
    """The outcomes in 1,000 images: of the network alone, of it with a threshold on softmax that
    rejects as many images as the guard, and of the guard."""
    limit = limit_rejecting(guarded.clean.rejected.mean(), own.clean.msp_score)
    return {
        "no guard": _per_thousand(own.by_softmax(np.inf)),
        "softmax": _per_thousand(own.by_softmax(limit)),
        "demur": _per_thousand(guarded),
    }


def _per_thousand(scored: Scored) -> dict[str, float]:
    rejected, right = scored.clean.rejected, scored.clean.outcome == GOOD
    shares = {"rejected": rejected, "right_rejected": rejected & right}
    shares["wrong_accepted"] = ~rejected & ~right
    if strangers := scored.only("ood"):
        shares["strangers_accepted"] = ~strangers.rejected
    return {name: 1000 * float(rows.mean()) for name, rows in shares.items()}


def _kind_figures(both: Scored, kind: str, msp_limit: float) -> KindFigures:
    is_error = both.outcome == kind
    errors, ranking = both[is_error], Ranking(both.score, is_error)
    resampled = [ranking.metrics(weights) for weights in group_resamples(both.group)]
    lows, highs = np.nanpercentile(resampled, _TAILS, axis=0).tolist()
    auroc, aupr, fpr = (
        Interval(value=value, low=low, high=high)
        for value, low, high in zip(ranking.metrics(), lows, highs, strict=True)
    )
    caught, explained = (
        share(errors.rejected, errors.group),
        errors[errors.rejected & (errors.reason >= 0)],
    )
    assert caught, "a kind has errors"
    return {
        "count": len(errors),
        "generated": int(errors.generated.sum()),
        "caught": caught,
        "auroc": auroc,
        "aupr": aupr,
        "fpr_at_95_tpr": fpr,
        "reason_right": share(explained.reason == KINDS.index(reason_for(kind)), explained.group),
        "msp": {
            "auroc": Ranking(both.msp_score, is_error).metrics()[0],
            "caught": float((errors.msp_score > msp_limit).mean()),
        },
    }


def _reasons(scored: Scored) -> dict[str, dict[str, int]]:
    """For each sort of image, how many rejections gave each reason."""
    explained, table = scored[scored.rejected & (scored.reason >= 0)], {}
    for outcome in (GOOD, DEGRADED, *scored.error_kinds):
        if (counts := np.bincount(explained.only(outcome).reason, minlength=len(KINDS))).any():
            table[outcome] = dict(zip(KINDS, counts.tolist(), strict=True))
    return table


def _camera_changes(good: Scored, changed: Scored) -> dict[str, dict[str, float]]:
    """The rise in the share of good images rejected, against the same groups unchanged."""
    table: dict[str, dict[str, float]] = {}
    for name in dict.fromkeys(changed.family.tolist()):
        after = changed[changed.family == name]
        before = good[np.isin(good.group, after.group)] or good
        table[name] = {"count": len(after)}
        for figure, column in (("rise", "score"), ("msp_rise", "msp_score")):
            limit = limit_rejecting(good.rejected.mean(), getattr(good, column))
            shares = [(getattr(rows, column) > limit).mean() for rows in (before, after)]
            table[name][figure] = float(shares[1] - shares[0])
    return table


def risk_coverage(scores: Floats, wrong: NDArray[np.bool_], points: int) -> tuple[Floats, Floats]:
    """The share of clean images accepted, and the share of those that are misclassified."""
    mistakes, correct = Ranking(-scores, wrong).counts()
    accepted = mistakes + correct
    at = np.unique(np.searchsorted(accepted, np.linspace(0, len(scores), points + 1)[1:]))
    return accepted[at] / len(scores), mistakes[at] / accepted[at]


def _most_rejected(good: Scored, classes: Sequence[str]) -> list[dict[str, Any]]:
    totals = np.bincount(good.label, minlength=len(classes))
    rejected = np.bincount(good.label[good.rejected], minlength=len(classes))
    # The added images keep a class with one image, rejected, from leading the list.
    order = np.argsort(-rejected / (totals + 5), kind="stable")[:10]
    return [
        {"class": classes[label], "rejected": int(rejected[label]), "good": int(totals[label])}
        for label in order
        if rejected[label]
    ]


def _overcharged(good: Scored, classes: Sequence[str], promise: Promise) -> list[dict[str, Any]]:
    """The classes whose right answers are rejected at several times the rate, beyond chance."""
    if promise.reads_mistakes:
        return []
    good = good[promise.covers(good.label)]
    totals, rejected = (np.bincount(good.label, w, len(classes)) for w in (None, good.rejected))
    confidence = 1 - (1 - CONFIDENCE) / max(int(np.count_nonzero(totals)), 1)
    found: list[dict[str, Any]] = []
    for label in np.flatnonzero(rejected > _SEVERAL * promise.rate * totals).tolist():
        own = good[good.label == label]
        if grouped_interval(own.rejected, own.group, confidence)[0] > promise.rate:
            found.append({"class": classes[label], "rejected": float(own.rejected.mean())})
    return sorted(found, key=lambda one: -one["rejected"])


def _by_class(clean: Scored, classes: Sequence[str]) -> list[dict[str, Any]]:
    """By answer, as a promise for each class is."""
    good, accepted = clean.outcome == GOOD, ~clean.rejected
    masks = {
        "good": good,
        "rejected": good & ~accepted,
        "accepted": accepted,
        "wrong": accepted & ~good,
    }
    counts = {
        name: np.bincount(clean.predicted[rows], minlength=len(classes))
        for name, rows in masks.items()
    }
    return [
        {"class": classes[at], **{name: int(counts[name][at]) for name in counts}}
        for at in np.union1d(clean.predicted, clean.label)
        if 0 <= at < len(classes)
    ]


def operating_point(scored: Scored, promise: Promise, threshold: float) -> OperatingPoint:
    present = [GOOD, *scored.error_kinds, *([DEGRADED] if DEGRADED in scored.outcome else [])]
    shares = {name: float(scored.rejected[scored.outcome == name].mean()) for name in present}
    clean = scored.clean
    return OperatingPoint.measured(
        promise, threshold, shares, clean.outcome != GOOD, ~clean.rejected
    )


def track_figures(clean: Scored) -> dict[str, Any] | None:
    """None unless most images are in groups of several frames of one class."""
    order = np.lexsort((clean.position, clean.group))
    groups = np.split(order, np.flatnonzero(np.diff(clean.group[order])) + 1)
    tracks = [rows for rows in groups if len(rows) > 1 and np.ptp(clean.label[rows]) == 0]
    if 2 * sum(map(len, tracks)) <= len(clean):
        return None
    answers, rejected = clean.predicted.tolist(), clean.rejected.tolist()
    ends: dict[str, list[Verdict]] = {"whole": [], "last_frame": []}
    for rows in tracks:
        frames = [Verdict("", answers[row], 0.0, 0.0, rejected[row], None) for row in rows]
        ends["whole"].append([*map(Track().update, frames)][-1])
        ends["last_frame"].append(frames[-1])
    labels, each = clean.label[[rows[0] for rows in tracks]], np.arange(len(tracks))
    figures: dict[str, Any] = {"count": len(tracks)}
    for name, verdicts in ends.items():
        accepted = np.array([not verdict.rejected for verdict in verdicts])
        wrong = np.array([verdict.index for verdict in verdicts]) != labels
        figures[name] = {
            "accepted": share(accepted, each),
            "error": share(wrong[accepted], each[accepted]),
        }
    return figures
