"""How many flipped labels lead suspect-labels.csv."""

import csv
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support.cameras import NAMES, Camera, rows_of
from benchmarks.support.run import Run, parser
from demur_calibrate.folder.suspects import SUSPECTS
from demur_calibrate.pipeline import calibrate

IMAGES, FLIPS, FIRST_ROWS, SEEDS = 600, 12, 24, 10
# The list owes nothing to the detector.
QUICK: dict[str, Any] = {
    "detector": "msp",
    "group": ".*",
    "progress": False,
    "skip": ["adversarial", "corrupted", "ood", "camera-changes"],
}


def flips_found(camera: Camera, seed: int) -> int:
    """Each flip is to another class, drawn at random."""
    rng = np.random.default_rng(seed)
    data = rows_of(camera.data, rng.permutation(len(camera.data["labels"]))[:IMAGES])
    flips, classes = rng.choice(len(data["labels"]), FLIPS, replace=False), len(data["class_names"])
    data["labels"][flips] = (data["labels"][flips] + rng.integers(1, classes, FLIPS)) % classes
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(path := Path(scratch, "data.npz"), allow_pickle=False, **data)
        options = camera.options | QUICK
        folder = calibrate(data=path, output=Path(scratch, "cal"), seed=seed, **options).path
        with (folder / SUSPECTS).open(encoding="utf-8-sig", newline="") as file:
            first = [row["path"] for row in csv.DictReader(file)][:FIRST_ROWS]
    return sum(f"data.npz[{row}]" in first for row in flips)


def main(argv: Sequence[str] | None = None) -> None:
    run = Run.of(__name__, parser(__doc__).parse_args(argv))
    rows = []
    for name in run.size(("usps", *NAMES), NAMES[:1]):
        camera = Camera.named(name, run)
        found = [flips_found(camera, seed) for seed in range(run.size(SEEDS, 1))]
        rows.append([camera.title, f"{np.mean(found) / FLIPS:.0%}", f"{min(found)} of {FLIPS}"])
    run.report("wrong-labels", ["Camera", "Flips found", "In the worst draw"], rows)


if __name__ == "__main__":
    main()
