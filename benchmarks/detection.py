"""The detection tables: demur's detectors and pytorch-ood's, on the same held-out images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.support.cache import Cache
from benchmarks.support.guards import SOFTMAX, guard_for
from benchmarks.support.held_out import held_out_sets
from benchmarks.support.mistakes import copies_of, gap
from benchmarks.support.peers import peer_scores
from benchmarks.support.pipelines import PIPELINES, changed_copies
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.scoring import COLUMNS, Outputs, measure, run_head, run_whole
from benchmarks.support.subjects import NAMES, Subject
from demur_calibrate.tensor_names import PENULTIMATE

SEEDS = {"resnet20": 3, "signs": 3}  # the photographs' models have one
_FEWEST_A_CLASS = 10  # below which the peers that fit each class are starved
BANK, TWO_LOOKS, MSP = "`bank`", "`bank`, `--looks 2`", "`msp`"
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "looks": (TWO_LOOKS, {"looks": 2}),
    "skip": ("`bank`, `--skip adversarial`", {"skip": ["adversarial"]}),
    "looks-skip": (f"{TWO_LOOKS}, `--skip adversarial`", {"looks": 2, "skip": ["adversarial"]}),
    "no-ood": ("`bank`, no `--ood`", {"ood": []}),
    "degraded": ("`bank`, `--degraded reject`", {"degraded": "reject"}),
    "gorbett": ("`gorbett`", {"detector": "gorbett"}),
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


def ours(
    subject: Subject, sets: Outputs, cache: Cache, seeds: int, variants: Sequence[str]
) -> Measured:
    ways = dict([(BANK, {}), *map(VARIANTS.__getitem__, variants), (MSP, SOFTMAX)])
    found: Measured = {name: [] for name in ways}
    for seed in range(seeds):
        taps = cache(run_whole, guard_for(subject, cache, seed), sets)
        for name, options in ways.items():
            guard = guard_for(subject, cache, seed, **options)
            outputs = cache(run_whole, guard, sets) if "looks" in options else run_head(guard, taps)
            found[name].append(measure(sets, outputs) | {"copies": copies_of(sets, outputs)})
    return found


def peers(subject: Subject, sets: Outputs, cache: Cache) -> Measured:
    guard, pool = guard_for(subject, cache), subject.labelled_images(subject.parts["pool"].labelled)
    outputs = cache(run_whole, guard, sets) | cache(run_whole, guard, {"pool": pool})
    # No table has the peers on changed copies, where two of them take minutes for 1,000 classes.
    sets = {name: sets[name] for name in sets if name not in PIPELINES}
    # Only the classifier's own numbers, so that the peers' scores outlive a change of detector.
    taps = {n: {tap: outputs[n][tap] for tap in ("logits", PENULTIMATE)} for n in (*sets, "pool")}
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


def report_areas(run: Run, name: str, title: str, own: Measured, others: Measured) -> None:
    counts, kinds = own[BANK][0]["counts"], COLUMNS.values()
    row = [title, len(own[BANK]), *(f"{counts[c]:,}" for c in ("good", *COLUMNS)), processor()]
    run.report("detection-runs", ["Model", "Seeds", "Good", *kinds, "Processor"], [row])
    rows = [
        [detector, *(spread(runs, column) for column in (*COLUMNS, "mean"))]
        for detector, runs in (own | others).items()
    ]
    run.report(f"detection-{name}", ["Detector", *kinds, "Mean"], rows)
    if FURTHER.keys() <= counts.keys():
        shown = [detector for detector in (BANK, TWO_LOOKS, MSP) if detector in own]
        further = [[d, *(mean(own[d], column) for column in FURTHER)] for d in shown]
        best = [max(mean(runs, column) for runs in others.values()) for column in FURTHER]
        further.append(["The best peer on each", *best])
        run.report("further-sets", ["Detector", *FURTHER.values()], further)


def report_caught(run: Run, subject: Subject, own: Measured, others: Measured) -> None:
    def cells(*detectors: list[dict[str, Any]]) -> list[str]:
        return [f"{max(mean(runs, 'caught', c) for runs in detectors):.0%}" for c in COLUMNS]

    title, labels = subject.title, subject.labelled_images(subject.parts["pool"].labelled)["labels"]
    starved = len(labels) < _FEWEST_A_CLASS * len(np.unique(labels))
    peer = "Best peer on each" + " (KNN, Mahalanobis and RMD had too few images)" * starved
    rows = [
        [title, d, *cells(runs), f"{mean(runs, 'right but rejected', 'corrupted'):.0%}"]
        for d, runs in own.items()
    ]
    rows.append([title, peer, *cells(*others.values()), "-"])
    run.report("caught", ["Model", "", *COLUMNS.values(), "Degraded"], rows, keys=2)


def report_changed(run: Run, title: str, own: Measured) -> None:
    """The tables that need the changed copies of the clean images."""
    rows = [
        [title, d, str(len(runs)), gap([one["copies"] for one in runs], own[MSP][0]["copies"])]
        for d, runs in own.items()
        if d != MSP
    ]
    run.report("mistakes", ["Model", "", "Seeds", "Points more than softmax"], rows, keys=2)
    rows = [
        [title, d, *(f"{mean(own[d], 'right but rejected', name):.1%}" for name in PIPELINES)]
        for d in (BANK, TWO_LOOKS, MSP)
        if d in own
    ]
    run.report("cameras", ["Model", "", *PIPELINES], rows, keys=2)


def report_reasons(run: Run, title: str, own: Measured) -> None:
    sets = {"clean": "Clean", "corrupted": "Corrupted", "ood": "OOD", "fgsm": "FGSM", "pgd": "PGD"}
    rows = [
        [title, d, *(f"{mean(own[d], 'called adversarial', name):.1%}" for name in sets)]
        for d in (BANK, TWO_LOOKS)
        if d in own
    ]
    run.report("reasons", ["Model", "", *sets.values()], rows, keys=2)


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    options.add_argument("--seeds", type=int, help="default: 3, and 1 for ImageNet's")
    options.add_argument("--variants", nargs="*", choices=VARIANTS, default=["looks"])
    options.add_argument("--no-changes", action="store_true", help="skip the camera changes")
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    for name in arguments.models:
        subject, seeds = (
            Subject.named(name, run),
            arguments.seeds or run.size(SEEDS.get(name, 1), 1),
        )
        sets = held_out_sets(subject, run.cache)
        changes = () if arguments.no_changes else PIPELINES
        sets |= {change: changed_copies(sets["clean"], change) for change in changes}
        own = ours(subject, sets, run.cache, seeds, arguments.variants)
        others = peers(subject, sets, run.cache)
        report_areas(run, name, subject.title, own, others)
        report_caught(run, subject, own, others)
        report_reasons(run, subject.title, own)
        if changes:
            report_changed(run, subject.title, own)


if __name__ == "__main__":
    main()
