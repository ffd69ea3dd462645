"""Feinman et al.'s Tables 1 to 3 and their ROC figure, beside the published values."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score, roc_curve

from benchmarks.papers.activations import (
    Attack,
    Part,
    Tapped,
    attacked,
    held_out_scores,
    scores,
    together,
)
from benchmarks.support.run import cached_arrays, cached_json, print_table
from benchmarks.support.subjects import predict
from benchmarks.support.training import read_set, trained
from demur_calibrate.detectors import density, feinman
from demur_calibrate.detectors.bank import fit_bank
from demur_calibrate.detectors.examples import Examples, Fitted
from demur_calibrate.families.attacks.carlini_wagner import carlini_wagner_l0
from demur_calibrate.families.attacks.gradient import ascend
from demur_calibrate.families.attacks.jsma import jsma
from demur_calibrate.families.noise import change_sizes, matched_noise
from demur_calibrate.folder.tensor_names import PENULTIMATE

ATTACKS = ("fgsm", "bim-a", "bim-b", "jsma", "cw-l0")
COUNTS = dict(zip(ATTACKS, (300, 300, 300, 200, 200), strict=True))
# data set: bandwidth, epsilon, step
SETTINGS = {"mnist": (1.2, 0.3, 0.01), "cifar10": (0.26, 0.05, 0.005), "svhn": (1.0, 0.13, 0.01)}
TABLE_1 = {
    "mnist": ("6.22, 5.9%", "2.62, 0.0%", "5.37, 0.0%", "5.00, 2.7%", "4.71, 0.8%"),
    "cifar10": ("2.74, 7.0%", "0.48, 0.6%", "2.14, 0.6%", "3.45, 0.2%", "2.70, 0.9%"),
    "svhn": ("7.08, 3.3%", "0.83, 0.0%", "6.56, 0.0%", "2.96, 0.3%", "2.37, 0.9%"),
}
TABLE_2 = {
    "mnist": ("92 96 80 90", "99 98 100 99", "61 91 36 87", "99 99 98 97", "99 98 97 98"),
    "cifar10": ("75 70 68 70", "83 76 83 77", "4 99 4 99", "94 92 87 90", "93 92 88 90"),
    "svhn": ("-",) * 5,
}
TABLE_3 = {
    "mnist": (0.9057, 0.9723, 0.8206, 0.9813, 0.9794, 0.9259),
    "cifar10": (0.7223, 0.8105, 0.9541, 0.9152, 0.9217, 0.8554),
    "svhn": (0.8904, 0.8212, 0.9991, 0.9134, 0.9282, 0.9020),
}
CAPS = (100, density.MOST_POINTS_A_CLASS, 10_000)


def _attack(name: str, data_set: str) -> Attack:
    _, bound, step = SETTINGS[data_set]
    iterated = partial(ascend, bound=bound, step=step, steps=50)
    return {
        "fgsm": partial(ascend, bound=bound, step=bound, steps=1),
        "bim-a": partial(iterated, stop_when_wrong=True),
        "bim-b": iterated,
        "jsma": lambda model, x, y: jsma(model, x, (y + y.new_empty(len(y)).random_(1, 10)) % 10),
        "cw-l0": carlini_wagner_l0,
    }[name]


def _activations(
    data_set: str, data: Path, cache: Path
) -> tuple[Tapped, Examples, dict[str, Any], dict[str, Any]]:
    network, clean = trained(f"feinman_{data_set}", data, cache), read_set(data, f"{data_set}-test")
    tapped = Tapped(network, clean["images"][0], dropout_passes=True)
    train = read_set(data, f"{data_set}-train")
    hidden = cached_arrays(
        cache / "papers" / f"feinman-{data_set}-train.npz",
        lambda: tapped.activations(train["images"]),
    )
    reference = Part(hidden, train["labels"], np.arange(len(train["labels"]))).examples(
        "good", "clean"
    )
    rng, triples, facts = np.random.default_rng(0), {}, {}
    for name in ATTACKS:
        make = partial(attacked, network, clean, _attack(name, data_set), COUNTS[name], 50)
        made = cached_arrays(cache / "papers" / f"feinman-{data_set}-{name}.npz", make)
        originals = clean["images"][made["sources"]]
        sizes = change_sizes(originals, made["images"])
        sparse = name in ("jsma", "cw-l0")
        noisy = np.stack(
            [matched_noise(x, size, sparse, rng) for x, size in zip(originals, sizes, strict=True)]
        )
        triples[name] = [
            Part(tapped.activations(images), made["labels"], made["sources"])
            for images in (made["images"], originals, noisy)
        ]
        facts[name] = f"{sizes[:, 0].mean():.2f}, {1 - triples[name][0].wrong.mean():.1%}"
    return tapped, reference, triples, facts


def results(data_set: str, data: Path, cache: Path) -> dict[str, Any]:
    tapped, reference, triples, table_1 = _activations(data_set, data, cache)
    # As in the paper, every attacked image is a positive and every noisy one a negative.
    roles = ("adversarial", "good", "noisy")
    examples = together(
        [
            part.examples(role, name)
            for name in ATTACKS
            for part, role in zip(triples[name], roles, strict=True)
        ]
    )
    bandwidth, widths = SETTINGS[data_set][0], tapped.lowered.widths

    def by_attack(values: np.ndarray) -> list[float]:
        rows = [examples.member == name for name in ATTACKS] + [slice(None)]
        return [float(roc_auc_score(examples.is_error[r], values[r])) for r in rows]

    def fit(rows: Examples, width: float | None = bandwidth, cap: int | None = None) -> Fitted:
        training = tapped.training(rows, reference=reference, bandwidth=width)
        return feinman.fit_feinman(training, cap)

    def fit_as_bank(rows: Examples) -> Fitted:
        return fit_bank(
            tapped.training(
                replace(rows, outcome=np.where(rows.outcome == "noisy", "degraded", rows.outcome))
            )
        )

    every_point = density.Density.of(
        reference.features[PENULTIMATE], reference.label, 10, bandwidth, CAPS[-1]
    )
    log_density, uncertainty = feinman.signals(every_point, widths, examples.features).T
    table_2 = {}
    for name in ATTACKS:
        attack, *others = ((examples.member == name) & (examples.outcome == role) for role in roles)
        shares = [
            (sign * values[attack] > sign * values[other]).mean()
            for other in others
            for sign, values in ((1, uncertainty), (-1, log_density))
        ]
        table_2[name] = " ".join(f"{100 * share:.0f}" for share in shares)
    combined = scores(fit(examples, cap=CAPS[-1]), examples)
    table_3 = {
        "uncertainty alone": by_attack(uncertainty),
        "density alone": by_attack(-log_density),
        "combined, paper's protocol": by_attack(combined),
        **{
            f"combined, held out, up to {cap:,} points a class": by_attack(
                held_out_scores(partial(fit, cap=cap), examples)
            )
            for cap in reversed(CAPS)
        },
        "combined, held out, demur's bandwidth and cap": by_attack(
            held_out_scores(partial(fit, width=None), examples)
        ),
        "bank, paper's protocol": by_attack(scores(fit_as_bank(examples), examples)),
        "bank, held out": by_attack(held_out_scores(fit_as_bank, examples)),
    }
    curves = {"uncertainty": uncertainty, "density": -log_density, "combined": combined}
    test = read_set(data, f"{data_set}-test")
    return {
        "table 1": table_1,
        "table 2": table_2,
        "table 3": table_3,
        "clean accuracy": float(
            np.mean(
                predict(trained(f"feinman_{data_set}", data, cache), test["images"])
                == test["labels"]
            )
        ),
        "noisy accuracy": float(np.mean([1 - triples[name][2].wrong.mean() for name in ATTACKS])),
        "roc": {
            n: [a.tolist() for a in roc_curve(examples.is_error, v)[:2]] for n, v in curves.items()
        },
    }


def report(sets: list[str], data: Path, cache: Path) -> None:
    found = {
        name: cached_json(
            cache / "results" / f"feinman-{name}.json", partial(results, name, data, cache)
        )
        for name in sets
    }
    header = [f"{name} ({COUNTS[name]})" for name in ATTACKS]
    titles = {
        "table 1": "Feinman, Table 1: mean L2 change, and accuracy after the attack",
        "table 2": "Feinman, Table 2: % with u above, and d below, the clean copy; then the noisy",
    }
    for (key, title), published in zip(titles.items(), (TABLE_1, TABLE_2), strict=True):
        rows = []
        for name in sets:
            rows += [
                [name, "published", *published[name]],
                [name, "ours", *found[name][key].values()],
            ]
        print_table(title, ["Data", "", *header], rows)
    rows = []
    for name in sets:
        rows.append([name, "published", *TABLE_3[name]])
        rows += [[name, row, *values] for row, values in found[name]["table 3"].items()]
    print_table("Feinman, Table 3: AUROC", ["Data", "", *header, "overall"], rows)
    rows = [[n, *(f"{found[n][f'{k} accuracy']:.1%}" for k in ("clean", "noisy"))] for n in sets]
    print_table("The networks' accuracy", ["Data", "Clean", "Noisy"], rows)

    figure = Figure((3.5 * len(sets), 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(sets), squeeze=False)[0], sets, strict=True):
        for label, curve in found[name]["roc"].items():
            axes.plot(*curve, label=label)
        axes.set(title=name, xlabel="false positive rate", ylabel="true positive rate")
        axes.legend(frameon=False)
    figure.savefig(cache / "feinman-roc.png", dpi=90)
    print(f"ROC figure (paper's protocol): {cache / 'feinman-roc.png'}")
