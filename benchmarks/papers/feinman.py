"""Feinman et al.'s Tables 1 to 3 and their ROC figure, beside the published values."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score, roc_curve
from torch import nn

from benchmarks.papers.activations import (
    BANK_HEADER,
    Harvested,
    Tapped,
    held_out_scores,
    scores,
    together,
)
from benchmarks.papers.attacking import attacked
from benchmarks.papers.networks import TITLES, read_set, trained
from benchmarks.support.pixels import predict
from benchmarks.support.run import Run, processor
from demur_calibrate.detectors import density, feinman
from demur_calibrate.detectors.examples import Examples, Fitted
from demur_calibrate.detectors.table import fit_bank
from demur_calibrate.families.noise import change_sizes, matched_noise
from demur_calibrate.tensor_names import PENULTIMATE

ATTACKS = {"fgsm": "FGSM", "bim-a": "BIM-A", "bim-b": "BIM-B", "jsma": "JSMA", "cw-l0": "C&W L0"}
OWN_PROTOCOL, HELD_OUT, BANK = "combined, paper's protocol", "combined, held out", "bank, held out"
COUNTS = dict(zip(ATTACKS, (300, 300, 300, 200, 200), strict=True))
BANDWIDTHS = {"mnist": 1.2, "cifar10": 0.26, "svhn": 1.0}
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
EVERY_POINT, CAPS = 10_000, (density.MOST_POINTS_A_CLASS, 100)


def _activations(
    network: nn.Module, data_set: str, run: Run
) -> tuple[Tapped, Examples, dict[str, Any], dict[str, Any]]:
    clean, train = (read_set(run.data, f"{data_set}-{part}") for part in ("test", "train"))
    tapped = Tapped(network, clean["images"][0], run.cache, dropout_passes=True)
    hidden = tapped.activations(train["images"])
    reference = Harvested(hidden, train["labels"], np.arange(len(train["labels"]))).examples(
        "good", "clean"
    )
    rng, triples, facts = np.random.default_rng(0), {}, {}
    for name in ATTACKS:
        count = run.size(COUNTS[name], 24)
        made = run.cache(attacked, network, clean, f"feinman {data_set}", name, count, 50)
        originals = clean["images"][made["sources"]]
        sizes = change_sizes(originals, made["images"])
        sparse = name in ("jsma", "cw-l0")
        noisy = np.stack(
            [matched_noise(x, size, sparse, rng) for x, size in zip(originals, sizes, strict=True)]
        )
        triples[name] = [
            Harvested(tapped.activations(images), made["labels"], made["sources"])
            for images in (made["images"], originals, noisy)
        ]
        facts[name] = f"{sizes[:, 0].mean():.2f}, {1 - triples[name][0].wrong.mean():.1%}"
    return tapped, reference, triples, facts


def results(network: nn.Module, data_set: str, run: Run) -> dict[str, Any]:
    tapped, reference, triples, table_1 = _activations(network, data_set, run)
    # As in the paper, every attacked image is a positive and every noisy one a negative.
    roles = ("adversarial", "good", "noisy")
    examples = together(
        [
            part.examples(role, name)
            for name in ATTACKS
            for part, role in zip(triples[name], roles, strict=True)
        ]
    )
    bandwidth, widths = BANDWIDTHS[data_set], tapped.lowered.widths

    def by_attack(values: np.ndarray) -> list[float]:
        rows = [examples.member == name for name in ATTACKS] + [np.ones(len(examples), bool)]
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
        reference.features[PENULTIMATE], reference.label, 10, bandwidth, EVERY_POINT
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
    combined = scores(fit(examples, cap=EVERY_POINT), examples)
    table_3 = {
        "uncertainty alone": by_attack(uncertainty),
        "density alone": by_attack(-log_density),
        OWN_PROTOCOL: by_attack(combined),
        HELD_OUT: by_attack(held_out_scores(partial(fit, cap=EVERY_POINT), examples)),
        **{
            f"combined, held out, up to {cap:,} points a class": by_attack(
                held_out_scores(partial(fit, cap=cap), examples)
            )
            for cap in CAPS
        },
        "combined, held out, demur's bandwidth and cap": by_attack(
            held_out_scores(partial(fit, width=None), examples)
        ),
        "bank, paper's protocol": by_attack(scores(fit_as_bank(examples), examples)),
        BANK: by_attack(held_out_scores(fit_as_bank, examples)),
    }
    curves = {"uncertainty": uncertainty, "density": -log_density, "combined": combined}
    test = read_set(run.data, f"{data_set}-test")
    return {
        "table 1": table_1,
        "table 2": table_2,
        "table 3": table_3,
        "clean accuracy": float(np.mean(predict(network, test["images"]) == test["labels"])),
        "noisy accuracy": float(np.mean([1 - triples[name][2].wrong.mean() for name in ATTACKS])),
        "roc": {
            n: [a.tolist() for a in roc_curve(examples.is_error, v)[:2]] for n, v in curves.items()
        },
    }


def report(run: Run, name: str) -> None:
    title, found = TITLES[name], results(trained(f"feinman_{name}", run), name, run)
    areas = [TABLE_3[name], *(found["table 3"][row] for row in (OWN_PROTOCOL, HELD_OUT))]
    *by_attack, overall = zip(*areas, strict=True)
    header = ["Published", "Ours, paper's protocol", "Ours, held out"]
    row = [title, f"{found['clean accuracy']:.1%}", *overall, processor()]
    run.report("feinman", ["Data", "Our network's accuracy", *header, "Processor"], [row])
    rows = [[title, attack, *row] for attack, row in zip(ATTACKS.values(), by_attack, strict=True)]
    run.report("feinman-attacks", ["Data", "Attack", *header], rows, keys=2)

    row = ["Feinman et al.", title, overall[-1], found["table 3"][BANK][-1]]
    run.report("papers-bank", BANK_HEADER, [row], keys=2)

    header = ["Data", "", *ATTACKS.values()]
    # Table 1: mean L2 change, and the accuracy left. Table 2: % of attacked images with more
    # uncertainty, and with less density, than their clean copy; then than their noisy one.
    for number, published in ((1, TABLE_1), (2, TABLE_2)):
        ours = found[f"table {number}"].values()
        rows = [[title, "published", *published[name]], [title, "ours", *ours]]
        run.report(f"feinman-table-{number}", header, rows, keys=2)
    rows = [[title, row, *values] for row, values in found["table 3"].items()]
    run.report("feinman-table-3", [*header, "Overall"], rows, keys=2)
    print(f"\nAccuracy on the noisy copies: {found['noisy accuracy']:.1%}")

    figure, path = (
        Figure((3.5, 3.4), layout="constrained"),
        run.cache.folder / f"feinman-roc-{name}.png",
    )
    axes = figure.subplots()
    for label, curve in found["roc"].items():
        axes.plot(*curve, label=label)
    axes.set(title=title, xlabel="false positive rate", ylabel="true positive rate")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=90)
    print(f"ROC figure (paper's protocol): {path}")
