"""Gorbett and Blanchard's Tables 1 to 4 and sections 4.3.1 and 4.3.2, beside their values."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from benchmarks.papers.activations import BANK_HEADER, held_out_scores, scores, together
from benchmarks.papers.gorbett_sets import Experiment, experiment
from benchmarks.papers.networks import TITLES
from benchmarks.support.run import Run, processor
from demur_calibrate.detectors.examples import FEWEST_ERRORS, Examples, Fitted
from demur_calibrate.detectors.gorbett import FeatureSet, fit_svm
from demur_calibrate.detectors.table import fit_bank, fit_msp

FEATURE_SETS: tuple[FeatureSet, ...] = ("softmax", "hidden", "combined")
MOST_A_SIDE = 1000
POOLED, CONFIDENT = "pooled", "high confidence"
# AUROC of MSP, sorted softmax, hidden activations (Tables 1, 2) and both (Tables 3, 4)
PUBLISHED: dict[str, dict[str, tuple[float | None, ...]]] = {
    "mnist": {
        "misclassified": (0.985, 0.986, 1.0, None),
        "notMNIST": (0.922, 0.922, 1.0, None),
        "corrupted": (0.985, 0.987, 1.0, None),
        "fgsm": (0.999, 0.999, 1.0, None),
        POOLED: (None, None, None, 0.999),
        CONFIDENT: (0.832, None, None, 0.995),
        "imbalanced": (0.802, None, None, 0.926),
    },
    "cifar10": {
        "misclassified": (0.926, 0.925, 0.75, None),
        "scenes for SUN": (0.915, 0.926, 0.913, 0.964),
        "corrupted": (0.958, 0.959, 0.855, 0.973),
        "fgsm": (None, None, None, 0.93),
        "pgd": (0.997, 0.999, 1.0, 1.0),
        "cw-linf": (0.755, 0.78, 1.0, 1.0),
        "cw-l2": (0.934, 0.964, 1.0, None),
        POOLED: (None, None, None, 0.953),
    },
    "imagenet": {
        "misclassified": (0.857, 0.862, 0.908, 0.984),
        "scenes for SUN": (0.832, 0.837, 0.998, 1.0),
        "flowers and textures for Places": (0.849, 0.852, 1.0, 1.0),
        "corrupted": (0.924, 0.924, 1.0, 1.0),
        "ImageNet-O": (0.675, 0.68, 1.0, 1.0),
        "ImageNet-A": (0.91, 0.911, 0.976, 0.995),
        "fgsm": (None, None, None, 1.0),
        "pgd": (0.99, 0.99, 1.0, 1.0),
        "cw-linf": (0.87, 0.915, 0.804, 0.993),
        "cw-l2": (0.89, 0.966, 0.772, 1.0),
        POOLED: (None, None, None, 0.97),
        "pooled PGD and ImageNet-O": (None, None, None, 0.998),
    },
    "tiny-imagenet": {
        "misclassified": (0.929, 0.929, 0.72, 0.932),
        "scenes for SUN": (None, None, None, 0.996),
        "flowers and textures for Places": (0.909, 0.912, 0.988, 0.995),
        "corrupted": (0.906, 0.908, 0.966, 0.984),
        "fgsm": (0.898, 0.902, 0.999, None),
        "pgd": (0.991, 0.991, 1.0, None),
        "cw-linf": (0.885, 0.92, 0.6, None),
        "cw-l2": (0.933, 0.982, 0.57, 0.986),
        POOLED: (None, None, None, 0.953),
    },
}


def _metrics(examples: Examples, values: np.ndarray) -> list[float]:
    false_rate, recall, _ = roc_curve(examples.is_error, values)
    return [
        float(roc_auc_score(examples.is_error, values)),
        float(average_precision_score(examples.is_error, values)),
        float(false_rate[np.searchsorted(recall, 0.95)]),
    ]


def _row(setting: Experiment, errors: Examples, ratio: float) -> dict[str, Any]:
    """`ratio` good images for each error."""
    rng, good = np.random.default_rng(0), setting.good
    count = len(errors) if ratio == np.inf else min(len(errors), MOST_A_SIDE, len(good) // ratio)
    sides = (good, min(len(good), ratio * count)), (errors, count)
    examples = together([side[rng.permutation(len(side))[: int(n)]] for side, n in sides])
    tapped = setting.tapped

    def svm(feature_set: FeatureSet, rows: Examples) -> Fitted:
        return fit_svm(tapped.training(rows), feature_set)

    fits: dict[str, Callable[[Examples], Fitted]] = {
        name: partial(svm, name) for name in (FEATURE_SETS if ratio == 1 else FEATURE_SETS[-1:])
    }
    if ratio != 5:
        fits["bank"] = lambda rows: fit_bank(tapped.training(rows))
    row = {
        "count": int(count),
        "msp": _metrics(examples, scores(fit_msp(tapped.training(examples)), examples)),
    }
    for name, fit in fits.items():
        row[name] = _metrics(examples, scores(fit(examples), examples))
        row[f"{name} held out"] = _metrics(examples, held_out_scores(fit, examples))
    return row


def results(setting: Experiment) -> dict[str, Any]:
    def pooled(names: Sequence[str]) -> Examples:
        each = min(MOST_A_SIDE, len(setting.good)) // len(names)
        return together([setting.errors[name][:each] for name in names])

    sets = {name: errors for name, errors in setting.errors.items() if len(errors) >= FEWEST_ERRORS}
    apart = [name for name in ("pgd", "ImageNet-O") if name in sets]
    sets[POOLED] = pooled([name for name in sets if name not in (*apart, CONFIDENT)])
    if len(apart) == 2:
        sets["pooled PGD and ImageNet-O"] = pooled(apart)
    rows = {name: _row(setting, errors, 1) for name, errors in sets.items()}
    for name, errors in sets.items():
        rows[name]["5:1"] = _row(setting, errors, 5)
    if CONFIDENT in sets:
        rows["imbalanced"] = _row(setting, sets[CONFIDENT], np.inf)
    return rows


def report(run: Run, name: str, extras: dict[str, Path]) -> None:
    title, found = TITLES[name], results(experiment(name, run, extras))

    def cells(error_set: str) -> list[object]:
        *_, hidden, both = PUBLISHED[name].get(error_set, (None, None))
        published = both or (f"{hidden:.3f} (hidden)" if hidden else "-")
        columns = "combined", "combined held out", "msp"
        row = found[error_set]
        return [f"{row['count']:,}", published, *(row[column][0] for column in columns)]

    header = [
        "Errors",
        "Published",
        "Ours, paper's protocol",
        "Ours, held out",
        "Softmax confidence",
    ]
    run.report("gorbett", ["Data", *header, "Processor"], [[title, *cells(POOLED), processor()]])
    rows = [[title, error_set, *cells(error_set)] for error_set in found if error_set != POOLED]
    run.report("gorbett-sets", ["Data", "Error set", *header], rows, keys=2)
    pooled = [found[POOLED][f"{detector} held out"][0] for detector in ("combined", "bank")]
    run.report("papers-bank", BANK_HEADER, [["Gorbett and Blanchard", title, *pooled]], keys=2)
    _report_every_column(run, name, found)


def _report_every_column(run: Run, name: str, found: dict[str, Any]) -> None:
    """A cell is the paper's protocol / held out, then the published figure in brackets."""
    published = PUBLISHED[name]

    def pair(row: dict[str, Any], key: str, metric: int = 0) -> str:
        return (
            f"{row[key][metric]:.3f} / {row[f'{key} held out'][metric]:.3f}" if key in row else "-"
        )

    areas, others = [], []
    for error_set in {**published, **found}:
        theirs = ["" if v is None else f" ({v:.3f})" for v in published.get(error_set, [None] * 4)]
        if (row := found.get(error_set)) is None:
            areas.append([error_set, "not run, or too few", *(text.strip() for text in theirs), ""])
            continue
        ours = [f"{row['msp'][0]:.3f}", *(pair(row, key) for key in FEATURE_SETS)]
        cells = [own + other for own, other in zip(ours, theirs, strict=True)]
        areas.append([error_set, row["count"], *cells, pair(row, "bank")])
        five = row.get("5:1", {})
        others.append(
            [
                error_set,
                *(pair(r, "combined", m) for r, m in ((row, 1), (row, 2), (five, 0), (five, 1))),
            ]
        )
    run.report(f"gorbett-{name}-auroc", ["Errors", "Count", "MSP", *FEATURE_SETS, "bank"], areas)
    header = ["Errors", "AUPR", "FPR at 95% TPR", "5:1 AUROC", "5:1 AUPR"]
    run.report(f"gorbett-{name}-combined", header, others)
