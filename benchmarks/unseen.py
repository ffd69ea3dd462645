"""Errors that the detector never saw: each family left out of fitting in turn, on CIFAR-10."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.support import scoring
from benchmarks.support.held_out import held_out_sets
from benchmarks.support.run import cached_json, parser, print_table
from benchmarks.support.scoring import guard_for
from benchmarks.support.subjects import Subject
from demur_calibrate.families.corruptions import CORRUPTIONS

ATTACKS = ("fgsm", "bim-a", "bim-b", "pgd")
GROUPS = ("noise", "blur", "weather", "digital")
# row: the held-out set, and how it is left out
ROWS = {name: (name, {"skip": [name]}) for name in ATTACKS}
ROWS |= {name: ("corrupted", {"skip": [name]}) for name in GROUPS}
ROWS |= {"real OOD": ("ood", {"ood": []})}
# The other attacks resemble the one left out, so these rows are the harder test.
WHOLE_KINDS = {f"{name}, no attack fitted": (name, {"skip": ["adversarial"]}) for name in ATTACKS}


def results(subject: Subject, cache: Path) -> dict[str, list[float]]:
    sets = held_out_sets(subject, "test", cache)
    seen = scoring.run_whole(guard_for(subject, cache, "bank"), sets)
    msp = scoring.run_head(guard_for(subject, cache, "msp", detector="msp"), seen)
    groups = np.array([CORRUPTIONS[n.replace("_", "-")].group for n in sets["corrupted"]["names"]])
    good = seen["clean"]["label"] == sets["clean"]["labels"]

    def row(name: str, held_out: str, options: dict[str, list[str]]) -> list[float]:
        left_out = options.get("skip", ["real-ood"])[0]
        unseen = scoring.run_head(guard_for(subject, cache, f"without-{left_out}", **options), seen)
        errors = seen[held_out]["label"] != sets[held_out]["labels"]
        if name in GROUPS:
            errors &= groups == name
        return [
            scoring.auroc(outputs["clean"]["score"][good], outputs[held_out]["score"][errors])
            for outputs in (unseen, seen, msp)
        ]

    return {name: row(name, *how) for name, how in (ROWS | WHOLE_KINDS).items()}


def main() -> None:
    arguments = parser(__doc__).parse_args()
    compute = partial(results, Subject("resnet20", arguments.data), arguments.cache)
    found = cached_json(arguments.cache / "results" / "unseen.json", compute)
    rows = [[name, *found[name]] for name in ROWS]
    rows.append(["mean", *np.mean([found[name] for name in ROWS], 0).tolist()])
    rows += [[name, *found[name]] for name in WHOLE_KINDS]
    print_table("AUROC", ["Left out", "bank, never saw it", "bank, saw it", "msp"], rows)


if __name__ == "__main__":
    main()
