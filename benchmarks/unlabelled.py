"""What `--unlabelled` adds to `--finetune` with 300 labels, and what it may cost."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmarks.finetuning import guarded, wrong_accepted
from benchmarks.own_camera import NO_ATTACKER, over, percent
from benchmarks.support.cache import Arrays
from benchmarks.support.cameras import Camera, rows_of
from benchmarks.support.run import Run, parser

LABELS, UNLABELLED, SEEDS = 300, 3000, 3
STRANGERS = {"usps": "notmnist", "belgium": "belgium-unknown-test", "blur": "cifar100-novel"}


def labelled_and_not(camera: Camera, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each. Poles are drawn whole, so that none is in both."""
    rows = np.arange(len(camera.data["labels"]))
    if "pole" not in camera.data:
        return rows[:LABELS], rows[LABELS:][:UNLABELLED]
    poles = np.unique(camera.data["pole"], return_inverse=True)[1]
    places = np.random.default_rng(seed).permutation(poles.max() + 1)[poles]
    is_labelled = places < np.sort(places)[LABELS]
    return rows[is_labelled], rows[~is_labelled]


def figures(run: Run, camera: Camera, seed: int, frames: Arrays, fresh: Arrays) -> list[float]:
    """Wrong answers accepted, right ones rejected, and strangers accepted."""
    # A hundred poles can keep the promise only on average.
    grouping = {"group": camera.options.get("group", ".*"), "false_reject": 0.1, "confidence": 0.5}
    options = NO_ATTACKER | grouping | {"finetune": True}
    sets = {"test": camera.test, "strangers": fresh}
    found = run.cache(guarded, replace(camera, unlabelled=frames), seed, options, sets).found
    test, right = found["test"], ~found["test"]["wrong"]
    passed = 1 - over(found["strangers"]["score"], test["score"][right])
    return [wrong_accepted(test), float(test["reject"][right].mean()), passed]


def gains(run: Run, name: str, seeds: range) -> None:
    camera = replace(Camera.named(name, run), unknown=None)
    strangers = dict(np.load(run.data / "small" / f"{STRANGERS[name]}.npz"))
    mixed_in, fresh = strangers["images"][::2], rows_of(strangers, slice(1, None, 2))
    found: dict[str, list[list[float]]] = {}
    for seed in seeds:
        labelled, others = labelled_and_not(camera, seed)
        frames, rng = camera.data["images"][others], np.random.default_rng(seed)
        third = len(frames) // 3
        mixed = np.r_[frames[third:], mixed_in[:third].reshape(-1, *frames.shape[1:])]
        ways: dict[str, Arrays] = {
            "None": {},
            "The camera's": {"images": frames},
            "A third are strangers": {"images": rng.permutation(mixed)},
        }
        for way, given in ways.items():
            found.setdefault(way, []).append(
                figures(run, camera.given(labelled), seed, given, fresh)
            )
    report(run, camera.title, found)


def same_poles(run: Run, seeds: range) -> None:
    """The worst case for the promise: one view of each pole has a label, and the other views come
    unlabelled, shuffled, and with nothing that names their poles."""
    camera = replace(Camera.named("belgium", run), unknown=None)
    assert camera.unknown_test
    found: dict[str, list[list[float]]] = {}
    for seed in seeds:
        order = np.random.default_rng(seed).permutation(len(camera.data["pole"]))
        firsts = np.sort(np.unique(camera.data["pole"][order], return_index=True)[1])
        few = camera.given(order[firsts])
        frames = {"images": camera.data["images"][np.delete(order, firsts)]}
        for way, given in {"None": {}, "Other views, unnamed": frames}.items():
            found.setdefault(way, []).append(figures(run, few, seed, given, camera.unknown_test))
    report(run, "Belgian signs, a label a pole", found)


def report(run: Run, title: str, found: dict[str, list[list[float]]]) -> None:
    rows = []
    for way, by_seed in found.items():
        wrong, rejected, passed = np.mean(by_seed, 0)
        rows.append([title, way, f"{wrong:.1f}", percent(rejected), percent(passed)])
    header = ["Wrong answers accepted", "Right answers rejected", "Strangers accepted"]
    run.report("unlabelled", ["Camera", "Unlabelled images", *header], rows, keys=2)


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--cameras", nargs="+", choices=STRANGERS, default=[*STRANGERS])
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    seeds = range(run.size(SEEDS, 1))
    for name in arguments.cameras:
        gains(run, name, seeds)
        if name == "belgium":
            same_poles(run, seeds)


if __name__ == "__main__":
    main()
