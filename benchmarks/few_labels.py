"""Mistakes caught with few labels, where the classes are even and where they are long-tailed."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.own_camera import NO_ATTACKER, outputs, percent, probe_doubt
from benchmarks.support.cameras import Camera, rows_of
from benchmarks.support.run import Run, parser
from benchmarks.support.scoring import COMPARED_AT
from demur_calibrate.pipeline import calibrate
from demur_export.exporting import export

CAMERAS, COUNTS, SEEDS = ("usps", "digits", "blur", "boards"), (150, 300, 1000), 3
IMBALANCES = {"Even": 1, "Long-tailed": 30}  # the commonest class over the rarest


def caught(scores: np.ndarray, wrong: np.ndarray, weights: np.ndarray) -> float:
    """The weighted share of mistakes that is rejected where 5% of the right answers are."""
    limit = np.quantile(
        scores[~wrong], 1 - COMPARED_AT, weights=weights[~wrong], method="inverted_cdf"
    )
    return float(np.average(scores[wrong] > limit, weights=weights[wrong]))


def drawn(labels: np.ndarray, count: int, imbalance: float, seed: int) -> np.ndarray:
    """Rows whose classes' chances fall geometrically, in an order that the seed shuffles."""
    rng, sizes = np.random.default_rng([seed, count]), np.bincount(labels)
    chances = (rng.permutation(np.geomspace(1, imbalance, len(sizes))) / sizes)[labels]
    return rng.choice(len(labels), count, replace=False, p=chances / chances.sum())


def shares_caught(camera: Camera, seed: int) -> list[float]:
    """By softmax, the probe and demur: on a test with DATA's mix of classes, then an even one."""
    with tempfile.TemporaryDirectory() as scratch:
        data, guard = Path(scratch, "data.npz"), Path(scratch, "guard.onnx")
        np.savez(data, allow_pickle=False, **camera.data)
        # So few images can keep no promise by board, and a strict one would hold out over half.
        options: dict[str, Any] = camera.options | NO_ATTACKER
        options |= {"group": ".*", "false_reject": 0.2}
        made = calibrate(
            data=data, output=Path(scratch, "cal"), seed=seed, progress=False, **options
        )
        held_out = made.read_scores().test.clean.position
        labels = camera.data["labels"]
        fitted = rows_of(camera.data, np.setdiff1d(np.arange(len(labels)), held_out))
        test = outputs(export(made, guard), camera.test)
        probe = probe_doubt(outputs(guard, fitted), fitted["labels"], test)
    truth = camera.test["labels"]
    even = 1 / np.bincount(truth)[truth]
    as_in_data = even * np.bincount(labels, minlength=truth.max() + 1)[truth]
    return [
        caught(scores, test["wrong"], weights)
        for weights in (as_in_data, even)
        for scores in (test["softmax"], probe, test["score"])
    ]


def with_pool(camera: Camera, count: int) -> Camera:
    """The camera with at least so many images to draw from, which its test may have to give."""
    lacking = count - len(camera.data["labels"])
    if lacking <= 0:
        return camera
    data = {n: np.r_[camera.data[n], camera.test[n][:lacking]] for n in ("images", "labels")}
    return replace(camera, data=camera.data | data, test=rows_of(camera.test, slice(lacking, None)))


def main(argv: Sequence[str] | None = None) -> None:
    run = Run.of(__name__, parser(__doc__).parse_args(argv))
    counts, rows, cells = run.size(COUNTS, (150,)), [], []
    for name in run.size(CAMERAS, ("blur",)):
        camera = with_pool(Camera.named(name, run), max(counts))
        labels = camera.data["labels"]
        for (mix, imbalance), count in product(IMBALANCES.items(), counts):
            if imbalance > 1 and count > len(labels) / 2:
                continue  # so much of the pool would have the pool's own mix
            found = [
                run.cache(shares_caught, camera.given(drawn(labels, count, imbalance, seed)), seed)
                for seed in range(run.size(SEEDS, 1))
            ]
            cells.append(np.mean(found, 0))
            rows.append([camera.title, mix, f"{count:,}", *map(percent, cells[-1])])
    rows.append(["Mean", "", "", *map(percent, np.mean(cells, 0))])
    ways = ["Softmax", "Probe", "demur"]
    header = ["Camera", "Classes", "Labels", *ways, *(f"{way}, even test" for way in ways)]
    run.report("few-labels", header, rows, keys=3)


if __name__ == "__main__":
    main()
