"""How many more plain mistakes a detector catches than softmax, with enough of them to tell.

A test set has few mistakes, and at one threshold the gap rests on the dozen that lie near it. Each
change of camera pipeline moves other images there, so the gap is averaged over those copies too.
"""

from collections.abc import Sequence

import numpy as np

from benchmarks.support.pipelines import PIPELINES
from benchmarks.support.scoring import COMPARED_AT, Outputs

_RESAMPLES = 300
Copies = tuple[np.ndarray, np.ndarray]  # scores, and which answers are wrong: copies x images


def copies_of(sets: Outputs, outputs: Outputs) -> Copies:
    names = [name for name in ("clean", *PIPELINES) if name in sets]
    wrong = [outputs[name]["label"] != sets[name]["labels"] for name in names]
    return np.array([outputs[name]["score"] for name in names]), np.array(wrong)


def gap(seeds: Sequence[Copies], softmax: Copies) -> str:
    """In points, with a 95% interval from resampling the source images."""

    def caught(copies: Copies, rows: np.ndarray) -> float:
        shares = [
            (scores[wrong] > np.quantile(scores[~wrong], 1 - COMPARED_AT)).sum()
            / max(wrong.sum(), 1)
            for scores, wrong in zip(copies[0][:, rows], copies[1][:, rows], strict=True)
        ]
        return 100 * float(np.mean(shares))

    def lead(rows: np.ndarray) -> float:
        return float(np.mean([caught(seed, rows) for seed in seeds])) - caught(softmax, rows)

    count = softmax[0].shape[1]
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    low, high = np.percentile([*map(lead, draws)], [2.5, 97.5])
    return f"{lead(np.arange(count)):+.1f} ({low:+.1f} to {high:+.1f})"
