"""The detection tables: demur's detectors and pytorch-ood's, on the same held-out images."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support import scoring
from benchmarks.support.held_out import held_out_sets, labelled_pool
from benchmarks.support.peers import fitted_peers
from benchmarks.support.run import cached_json, parser, print_table
from benchmarks.support.scoring import COLUMNS, guard_for, measure
from benchmarks.support.subjects import NAMES, Subject

SEEDS = {"resnet20": 3, "resnet18": 3, "resnet50": 1, "vit": 1}
OTHERS = {
    "bank, reject": {"degraded": "reject"},
    "gorbett": {"detector": "gorbett"},
    "msp": {"detector": "msp"},
}


def results(subject: Subject, cache_folder: Path, seeds: int) -> dict[str, list[dict[str, Any]]]:
    sets = held_out_sets(subject, "test", cache_folder)

    @cache
    def through_bank(seed: int) -> scoring.Outputs:
        return scoring.run_whole(guard_for(subject, cache_folder, "bank", seed), sets)

    def ours(seed: int) -> dict[str, Any]:
        found = {"bank": measure(sets, through_bank(seed))}
        for name, options in OTHERS.items():
            guard = guard_for(subject, cache_folder, name.replace(", ", "-"), seed, **options)
            found[name] = measure(sets, scoring.run_head(guard, through_bank(seed)))
        return found

    def peers() -> dict[str, Any]:
        pool = labelled_pool(subject)
        taps = scoring.run_whole(guard_for(subject, cache_folder, "bank"), {"pool": pool})["pool"]
        return {
            f"pytorch-ood {name}": measure(
                sets,
                {
                    key: {"label": o["label"], "score": score(o)}
                    for key, o in through_bank(0).items()
                },
            )
            for name, score in fitted_peers(subject.model, taps, pool["labels"]).items()
        }

    folder = cache_folder / "results"
    runs = [
        cached_json(folder / f"{subject.name}-{seed}.json", partial(ours, seed))
        for seed in range(seeds)
    ]
    others = cached_json(folder / f"{subject.name}-peers.json", peers)
    return {name: [run[name] for run in runs] for name in runs[0]} | {
        name: [result] for name, result in others.items()
    }


def spread(values: list[float]) -> str:
    text = f"{np.mean(values):.3f}"
    return f"{text} ± {np.std(values, ddof=1):.3f}" if len(values) > 1 and np.ptp(values) else text


def report(name: str, found: dict[str, list[dict[str, Any]]]) -> None:
    def share(runs: list[dict[str, Any]], *keys: str) -> str:
        values = [run[keys[0]][keys[1]] if keys[1:] else run[keys[0]] for run in runs]
        return f"{np.mean(values):.1%}"

    columns = (*COLUMNS, "mean")
    print_table(
        f"{name}: AUROC",
        ["Detector", *columns, "degraded at 5%"],
        [
            [
                detector,
                *(spread([run[c] for run in runs]) for c in columns),
                share(runs, "degraded at 5%"),
            ]
            for detector, runs in found.items()
        ],
    )
    print(f"\nImages: {found['bank'][0]['counts']}")
    rows = [
        [f"{detector}: {what}", *(share(found[detector], key, column) for column in COLUMNS)]
        + [
            share(found[detector], rate) if key == "caught" else ""
            for rate in ("false reject", "degraded")
        ]
        for detector, what, key in (
            ("bank", "caught", "caught"),
            ("msp", "caught", "caught"),
            ("bank", "reason right", "reason"),
        )
    ]
    print_table(f"{name}: at the promised 5%", ["", *COLUMNS, "good", "degraded"], rows)
    if further := [key for key in found["bank"][0]["counts"] if key not in (*COLUMNS, "good")]:
        rows = [[d, *(spread([run[c] for run in found[d]]) for c in further)] for d in found]
        print_table(f"{name}: further sets", ["Detector", *further], rows)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    options.add_argument("--seeds", type=int, help="default: 3, and 1 for the large models")
    arguments = options.parse_args()
    for name in arguments.models:
        seeds = arguments.seeds or SEEDS[name]
        report(name, results(Subject(name, arguments.data), arguments.cache, seeds))


if __name__ == "__main__":
    main()
