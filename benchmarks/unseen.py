"""Errors that the detector never saw: each family left out of fitting in turn, on CIFAR-10."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.support.guards import SOFTMAX, guard_for
from benchmarks.support.held_out import held_out_sets
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.scoring import auroc, run_head, run_whole
from benchmarks.support.subjects import Subject
from demur_calibrate.families.corruptions import CORRUPTIONS

ATTACKS = {"FGSM": "fgsm", "BIM-A": "bim-a", "BIM-B": "bim-b", "PGD": "pgd"}
GROUPS = ("Noise", "Blur", "Weather", "Digital")
# row: the held-out set, and how it is left out
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    title: (name, {"skip": [name]}) for title, name in ATTACKS.items()
}
FAMILIES |= {title: ("corrupted", {"skip": [title.lower()]}) for title in GROUPS}
FAMILIES |= {"Real OOD": ("ood", {"ood": []})}
# The other attacks resemble the one left out, so these rows are the harder test.
NO_ATTACK: dict[str, Any] = {"skip": ["adversarial"]}


def main(argv: Sequence[str] | None = None) -> None:
    run = Run.of(__name__, parser(__doc__).parse_args(argv))
    subject, cache = Subject.named("resnet20", run), run.cache
    sets = held_out_sets(subject, cache)
    seen = cache(run_whole, guard_for(subject, cache), sets)
    groups = np.array([CORRUPTIONS[n.replace("_", "-")].group for n in sets["corrupted"]["names"]])
    good = seen["clean"]["label"] == sets["clean"]["labels"]

    def area(title: str, held_out: str, options: dict[str, Any]) -> float:
        outputs = run_head(guard_for(subject, cache, **options), seen)
        errors = seen[held_out]["label"] != sets[held_out]["labels"]
        if title in GROUPS:
            errors &= groups == title.lower()
        return auroc(outputs["clean"]["score"][good], outputs[held_out]["score"][errors])

    areas, rows = [], []
    for title in run.size(list(FAMILIES), ["FGSM", "Noise"]):
        held_out, left_out = FAMILIES[title]
        areas.append([area(title, held_out, way) for way in (left_out, {}, SOFTMAX)])
        rows.append(
            [
                title,
                *areas[-1],
                area(title, held_out, NO_ATTACK) if title in ATTACKS else "-",
                processor(),
            ]
        )
    rows.append(["Mean", *np.mean(areas, 0).tolist(), "-", processor()])
    header = [
        "Left out",
        "`bank`, never saw it",
        "`bank`, saw it",
        "`msp`",
        "`bank`, saw no attack",
        "Processor",
    ]
    run.report("unseen", header, rows)


if __name__ == "__main__":
    main()
