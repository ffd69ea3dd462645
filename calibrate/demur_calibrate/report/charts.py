"""The report's charts, as SVG. No user's text is drawn in them."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from demur.format.card_text import shown_name
from demur.promises.threshold import rankable
from demur_calibrate.figures.held_out import risk_coverage
from demur_calibrate.figures.metrics import Ranking
from demur_calibrate.figures.outcomes import DEGRADED, GOOD, SYNTHETIC_OOD
from demur_calibrate.figures.scored import Scored

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
_COLOURS = {
    GOOD: "#009e73",
    DEGRADED: "#8a8f98",
    "misclassified": "#e69f00",
    "ood": "#0072b2",
    SYNTHETIC_OOD: "#56b4e9",
    "corrupted": "#cc79a7",
    "adversarial": "#d55e00",
}


def _svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "demur"}):
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()


def _share_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((4.8, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    return figure, axes


def histograms(scored: Scored, threshold: float) -> bytes:
    names = [name for name in _COLOURS if name in scored.outcome]
    finite = np.concatenate([scored.score[np.isfinite(rankable(scored.score))], [threshold]])
    low = min(float(np.percentile(finite, 0.5)), threshold - 1e-3)
    # A few huge scores would squeeze the region around the threshold into one bar.
    high = float(
        np.clip(np.percentile(finite, 97), 1.5 * threshold - 0.5 * low, 5 * threshold - 4 * low)
    )
    figure = Figure((9.8, 0.6 + 0.52 * len(names)), layout="constrained")
    rows = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(rows, names, strict=True):
        own = scored.only(name)
        counts = np.histogram(np.clip(own.score, low, high), 79, (low, high))
        axes.stairs(*counts, fill=True, color=_COLOURS[name])
        axes.axvline(threshold, color="black", linewidth=1.2, linestyle="--")
        axes.set_ylabel(
            f"{shown_name(name)}\n{own.rejected.mean():.1%} rejected",
            rotation=0,
            ha="right",
            va="center",
        )
        axes.set_yticks([])
        axes.spines[["top", "right", "left"]].set_visible(False)
    rows[-1].set_xlabel("score (dashed: the threshold; the end bars hold all scores beyond them)")
    return _svg(figure)


def roc_curves(scored: Scored) -> bytes:
    figure, axes = _share_axes("right answers rejected", "errors caught")
    for kind in scored.error_kinds:
        both = scored.only(GOOD, kind)
        is_error, rejected = both.outcome == kind, both.rejected
        caught, alarms = Ranking(both.score, is_error).counts()
        axes.plot(alarms / alarms[-1], caught / caught[-1], color=_COLOURS[kind], label=kind)
        axes.plot(rejected[~is_error].mean(), rejected[is_error].mean(), "o", color=_COLOURS[kind])
    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    axes.legend(frameon=False, loc="lower right")
    return _svg(figure)


def trade_off(guarded: Scored, own: Scored, names: Sequence[str]) -> bytes:
    """Wrong answers accepted against the share rejected, of the clean images.

    `names` are those of the network alone, with softmax, and of the guard.
    """
    figure, axes = _share_axes("images sent to a person", "wrong answers accepted, in 1,000")
    figure.set_size_inches(5.4, 3.6)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.locator_params("x", steps=[1, 2, 5, 10])
    own_wrong, wrong = own.outcome != GOOD, guarded.outcome != GOOD
    alone, colour = 1000 * own_wrong.mean(), _COLOURS["ood"]
    axes.plot(0, alone, "s", color="grey", label=names[0], clip_on=False)
    curves = (own.msp_score, own_wrong, "grey"), (guarded.score, wrong, colour)
    for name, (scores, mistakes, line) in zip(names[1:], curves, strict=True):
        accepted, error = risk_coverage(scores, mistakes, 500)
        axes.plot(1 - accepted, 1000 * accepted * error, color=line, label=name)
    point = guarded.rejected.mean(), 1000 * np.mean(wrong & ~guarded.rejected)
    axes.plot(*point, "o", color=colour, markeredgecolor="black", label="this guard", clip_on=False)
    axes.set(xlim=(0, np.clip(2 * point[0], 0.3, 1)), ylim=(0, None))
    figure.legend(frameon=False, loc="outside upper center", ncols=2, columnspacing=1)
    return _svg(figure)
