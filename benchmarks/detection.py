"""The detection tables: demur's detectors and pytorch-ood's, on the same held-out images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.support.cache import Cache
from benchmarks.support.guards import guard_for
from benchmarks.support.held_out import held_out_sets
from benchmarks.support.peers import peer_scores
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.scoring import COLUMNS, Outputs, measure, run_head, run_whole
from benchmarks.support.subjects import NAMES, Subject
from demur_calibrate.folder.tensor_names import PENULTIMATE

SEEDS = {"resnet20": 3, "resnet18": 3, "resnet50": 1, "vit": 1}
BANK, GORBETT, MSP = "`bank`", "`gorbett`", "`msp`"
OTHERS: dict[str, dict[str, Any]] = {
    "`bank`, `--degraded reject`": {"degraded": "reject"},
    GORBETT: {"detector": "gorbett"},
    MSP: {"detector": "msp"},
}
FURTHER = {
    "other-corruptions": "Four other corruptions",
    "svhn": "SVHN as OOD",
    "bim-b": "BIM-B",
    "pgd-l2": "PGD L2",
    "deepfool": "DeepFool",
    "targeted-mim": "Targeted MIM",
}
Measured = dict[str, list[dict[str, Any]]]  # for each detector, each seed's figures


def ours(subject: Subject, sets: Outputs, cache: Cache, seeds: int) -> Measured:
    found: Measured = {name: [] for name in (BANK, *OTHERS)}
    for seed in range(seeds):
        outputs = cache(run_whole, guard_for(subject, cache, seed), sets)
        found[BANK].append(measure(sets, outputs))
        for name, options in OTHERS.items():
            guard = guard_for(subject, cache, seed, **options)
            found[name].append(measure(sets, run_head(guard, outputs)))
    return found


def peers(subject: Subject, sets: Outputs, cache: Cache) -> Measured:
    guard, pool = guard_for(subject, cache), subject.labelled_images(subject.parts["pool"].labelled)
    outputs = cache(run_whole, guard, sets) | cache(run_whole, guard, {"pool": pool})
    # Only the classifier's own numbers, so that the peers' scores outlive a change of detector.
    taps = {name: {tap: outputs[name][tap] for tap in ("logits", PENULTIMATE)} for name in outputs}
    scored = cache(peer_scores, subject.model, taps.pop("pool"), pool["labels"], taps)
    return {
        peer: [measure(sets, {n: {"label": outputs[n]["label"], "score": scores[n]} for n in sets})]
        for peer, scores in scored.items()
    }


def spread(runs: list[dict[str, Any]], column: str) -> str:
    values = [run[column] for run in runs]
    text = f"{np.mean(values):.3f}"
    return f"{text} ± {np.std(values, ddof=1):.3f}" if np.ptp(values) > 1e-6 else text


def mean(runs: list[dict[str, Any]], *keys: str) -> float:
    values: list[Any] = runs
    for name in keys:
        values = [value[name] for value in values]
    return float(np.mean(values))


def report(run: Run, name: str, title: str, own: Measured, others: Measured) -> None:
    counts, kinds = own[BANK][0]["counts"], COLUMNS.values()
    row = [title, len(own[BANK]), *(f"{counts[c]:,}" for c in ("good", *COLUMNS)), processor()]
    run.report("detection-runs", ["Model", "Seeds", "Good", *kinds, "Processor"], [row])

    rows = [
        [
            detector,
            *(spread(runs, c) for c in (*COLUMNS, "mean")),
            f"{mean(runs, 'degraded at 5%'):.1%}",
        ]
        for detector, runs in (own | others).items()
    ]
    run.report(f"detection-{name}", ["Detector", *kinds, "Mean", "Degraded"], rows)

    def best_peer(column: str) -> float:
        return max(mean(runs, column) for runs in others.values())

    header = [
        "Model",
        "demur",
        "Gorbett and Blanchard",
        "Softmax confidence",
        "Best of pytorch-ood",
    ]
    means = [mean(own[detector], "mean") for detector in (BANK, GORBETT, MSP)]
    run.report("headline", header, [[title, *means, best_peer("mean")]])

    def shares(detector: str, what: str) -> list[str]:
        return [f"{mean(own[detector], what, column):.0%}" for column in COLUMNS]

    rows = [
        [
            title,
            f"{d} rejects",
            *shares(d, "caught"),
            f"{mean(own[d], 'false reject'):.1%}",
            f"{mean(own[d], 'degraded'):.0%}",
        ]
        for d in (BANK, MSP)
    ]
    rows.append([title, "Reason right", *shares(BANK, "reason"), "", ""])
    run.report("at-the-threshold", ["Model", "", *kinds, "Good", "Degraded"], rows, keys=2)

    if FURTHER.keys() <= counts.keys():
        further = [[d, *(mean(own[d], column) for column in FURTHER)] for d in (BANK, MSP)]
        further.append(["The best peer on each", *map(best_peer, FURTHER)])
        run.report("further-sets", ["Detector", *FURTHER.values()], further)


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    options.add_argument("--seeds", type=int, help="default: 3, and 1 for the large models")
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    for name in arguments.models:
        subject, seeds = Subject.named(name, run), arguments.seeds or run.size(SEEDS[name], 1)
        sets = held_out_sets(subject, run.cache)
        own, others = ours(subject, sets, run.cache, seeds), peers(subject, sets, run.cache)
        report(run, name, subject.title, own, others)


if __name__ == "__main__":
    main()
