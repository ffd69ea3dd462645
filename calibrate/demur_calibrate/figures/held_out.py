"""The held-out figures of one guard at one threshold, as plain JSON values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.format.card import KINDS, OperatingPoint
from demur.promises.binomial import interval
from demur_calibrate.figures.metrics import Floats, Ranking, group_resamples
from demur_calibrate.figures.outcomes import DEGRADED, GOOD, STAND_IN, reason_for
from demur_calibrate.figures.scored import Scored

Figures = dict[str, Any]
_TAILS = (2.5, 97.5)


def share(hits: NDArray[np.bool_], groups: NDArray[np.int64]) -> Figures | None:
    """With a 95% interval: the exact binomial one, widened to the bootstrap's over groups."""
    if not len(hits):
        return None
    low, high = interval(int(hits.sum()), len(hits))
    if len(np.unique(groups)) < len(groups):
        resampled = [np.average(hits, weights=weights) for weights in group_resamples(groups)]
        lowest, highest = np.percentile(resampled, _TAILS)
        low, high = min(low, float(lowest)), max(high, float(highest))
    return {"value": float(hits.mean()), "low": low, "high": high, "count": len(hits)}


def held_out_figures(
    scored: Scored, threshold: float, classes: Sequence[str], msp_threshold: float | None = None
) -> Figures:
    clean, good, degraded = scored.clean, scored.only(GOOD), scored.only(DEGRADED)
    accepted = clean[clean.score <= threshold]
    kinds = {
        kind: _kind_figures(scored.only(GOOD, kind), kind, threshold, msp_threshold)
        for kind in scored.error_kinds
    }
    # Stand-ins are easy, so they never flatter the headline.
    real = [kinds[kind]["caught"]["value"] for kind in kinds if kind != STAND_IN]
    return {
        "caught": float(np.mean(real)) if real else None,
        "false_reject": share(good.score > threshold, good.group),
        "degraded_rejected": share(degraded.score > threshold, degraded.group),
        "accuracy": share(clean.outcome == GOOD, clean.group),
        "coverage": len(accepted) / len(clean),
        "accepted_accuracy": share(accepted.outcome == GOOD, accepted.group),
        "kinds": kinds,
        "risk_coverage": [
            {"coverage": float(coverage), "risk": float(risk)}
            for coverage, risk in zip(
                *risk_coverage(clean.score, clean.outcome != GOOD, 10), strict=True
            )
        ],
        "most_rejected_classes": _most_rejected(good, threshold, classes),
    }


def _kind_figures(
    both: Scored, kind: str, threshold: float, msp_threshold: float | None
) -> Figures:
    is_error = both.outcome == kind
    errors, ranking = both[is_error], Ranking(both.score, is_error)
    resampled = [ranking.metrics(weights) for weights in group_resamples(both.group)]
    lows, highs = np.nanpercentile(resampled, _TAILS, axis=0).tolist()
    figures: Figures = {
        "count": len(errors),
        "caught": share(errors.score > threshold, errors.group),
    }
    names = "auroc", "aupr", "fpr_at_95_tpr"
    for name, value, low, high in zip(names, ranking.metrics(), lows, highs, strict=True):
        figures[name] = {"value": value, "low": low, "high": high}
    explained = errors[(errors.score > threshold) & (errors.reason >= 0)]
    figures["reason_right"] = share(
        explained.reason == KINDS.index(reason_for(kind)), explained.group
    )
    if msp_threshold is not None:
        figures["msp"] = {
            "auroc": Ranking(both.msp_score, is_error).metrics()[0],
            "caught": float((errors.msp_score > msp_threshold).mean()),
        }
    return figures


def risk_coverage(scores: Floats, wrong: NDArray[np.bool_], points: int) -> tuple[Floats, Floats]:
    """The share of clean images accepted, and the share of those that are misclassified."""
    mistakes, correct = Ranking(-scores, wrong).counts()
    accepted = mistakes + correct
    at = np.unique(np.searchsorted(accepted, np.linspace(0, len(scores), points + 1)[1:]))
    return accepted[at] / len(scores), mistakes[at] / accepted[at]


def _most_rejected(good: Scored, threshold: float, classes: Sequence[str]) -> list[Figures]:
    totals = np.bincount(good.label, minlength=len(classes))
    rejected = np.bincount(good.label[good.score > threshold], minlength=len(classes))
    # The added images keep a class with one image, rejected, from leading the list.
    order = np.argsort(-rejected / (totals + 5), kind="stable")[:10]
    return [
        {"class": classes[label], "rejected": int(rejected[label]), "good": int(totals[label])}
        for label in order
        if rejected[label]
    ]


def operating_point(scored: Scored, false_reject: float, threshold: float) -> OperatingPoint:
    present = [GOOD, *scored.error_kinds, *([DEGRADED] if DEGRADED in scored.outcome else [])]
    shares = {name: float((scored.only(name).score > threshold).mean()) for name in present}
    return OperatingPoint(false_reject, threshold, shares)
