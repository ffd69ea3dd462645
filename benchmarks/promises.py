"""What the promises cost, and whether they hold, on fresh traffic-sign video and CIFAR-10."""

import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import demur
from benchmarks.support.cache import Arrays, Cache, code_of, key
from benchmarks.support.cameras import Camera
from benchmarks.support.guards import HARVESTING, guard_for
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.subjects import Subject
from benchmarks.support.training import NETWORKS
from demur.promises.promise import Mask
from demur.promises.threshold import ALWAYS_REJECTED
from demur_calibrate.pipeline import calibrate
from demur_export.exporting import export

SEEDS = {"track": 3, None: 1}  # by --group
CIFAR_IMAGES = 7000
CIFAR_PROMISES: dict[str, dict[str, Any]] = {
    "`--false-reject 0.05`": {},
    "The same, `--per-class`": {"per_class": True},
    "`--max-error 0.02`": {"max_error": 0.02},
}


def _promising_guards(
    path: Path,
    cache: Cache,
    stored: Arrays,
    options: dict[str, Any],
    promise: dict[str, Any],
    *model_files: object,
) -> None:
    """Guards that differ only in their promise share a folder, and so its harvest."""
    folder = cache.folder / "calibrations" / key(stored, options, model_files, code_of(*HARVESTING))
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some of these")
        np.savez(f"{scratch}/data.npz", allow_pickle=False, **stored)
        data = f"{scratch}/data.npz"
        export(calibrate(data=data, output=folder, thumbnails=False, **options, **promise), path)


def judged(guard: demur.Guard, images: np.ndarray, labels: np.ndarray) -> tuple[Mask, Mask]:
    """Which answers are wrong, and which rejected."""
    verdicts = guard.predict_batch(images)
    return np.array([v.index for v in verdicts]) != labels, np.array([v.rejected for v in verdicts])


def dead_frames(title: str, guard: demur.Guard, fresh: Arrays) -> list[object]:
    shape, rng = guard.card.preparation.shape, np.random.default_rng(0)
    flat = [
        np.full(shape, colour, np.uint8)
        for colour in (*range(256), *rng.integers(0, 256, (100, shape[2])))
    ]
    noise = [
        rng.normal(level, deviation, size).round().clip(0, 255).astype(np.uint8)
        for level in range(0, 256, 17)
        for deviation in (1, 3, 10, 60)
        for size in (shape, (480, 640, 3))
    ]
    halves = np.concatenate([fresh["images"][:500]] * 2)
    halves[:, shape[0] // 2 :] = np.repeat([0, 128], len(halves) // 2)[:, None, None, None]
    wrong, rejected = judged(guard, halves, np.tile(fresh["labels"][:500], 2))
    counts = [
        f"{sum(v.rejected for v in guard.predict_batch(x))} of {len(x)}" for x in (flat, noise)
    ]
    return [title, *counts, f"{rejected[wrong].sum()} of {wrong.sum()}"]


def taken_for_dead(title: str, guard: demur.Guard, fresh: Arrays) -> list[object]:
    images, cells = fresh["images"][:1000], []
    for change in ORDINARY.values():
        changed = change(images.astype(np.float32)).round().clip(0, 255).astype(np.uint8)
        verdicts = zip(guard.predict_batch(changed), fresh["labels"], strict=False)
        dead = [v.score >= ALWAYS_REJECTED / 2 for v, label in verdicts if v.index == label]
        cells.append(f"{sum(dead)} of {len(dead)}")
    return [title, *cells]


def _painted(images: np.ndarray, level: int, top: float, bottom: float) -> np.ndarray:
    rows = (np.arange(images.shape[1])[:, None, None] + 0.5) / images.shape[1]
    return np.where((rows < top) | (rows > 1 - bottom), np.float32(level), images)


ORDINARY: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "As they are": lambda x: x,
    "White sky": lambda x: _painted(x, 255, 0.25, 0),
    "Letterbox": lambda x: _painted(x, 0, 0.25, 0.25),
    "A tenth as bright": lambda x: x / 10,
    "Noise of 8 levels": lambda x: x + 8 * np.random.default_rng(0).standard_normal(x.shape, "f"),
}


def escapes(run: Run) -> None:
    camera, rows = Camera.named("boards", run), []
    name = str(camera.data["class_names"][0]) if run.tiny else "good"
    for rate in run.size((None, 0.01), (0.05,)):
        shares = []
        for seed in range(run.size(3, 1)):
            promise = {"max_escape": {name: rate}} if rate else {}
            guard = demur.load(camera.guard(run.cache, seed, group=".*", **promise), spin=False)
            verdicts = guard.predict_batch(camera.test["images"])
            passed = np.array([v.label == name and not v.rejected for v in verdicts])
            own = camera.test["labels"] == guard.classes.index(name)
            shares.append([passed[~own].mean(), passed[own].mean()])
        cells = (", ".join(f"{share:.1%}" for share in column) for column in np.transpose(shares))
        rows.append([f"`--max-escape {name}={rate}`" if rate else "The default", *cells])
    run.report("escapes", ["Promise", "Defects passed as `good`", "`good` crops passed"], rows)


def guard_of(run: Run, stored: Arrays, options: dict[str, Any], **promise: Any) -> demur.Guard:
    if run.tiny:
        options = options | Subject.named("resnet20", run).options
    # A factory's file is named in a string, where the cache would not see it.
    path = run.cache.file(".onnx", _promising_guards, run.cache, stored, options, promise, NETWORKS)
    return demur.load(path, "cpu", spin=False)


def cut(run: Run, name: str, count: int) -> tuple[Arrays, Arrays]:
    """The images to calibrate on, and the fresh ones."""
    stored, count = np.load(run.data / "small" / f"{name}-test.npz"), run.size(count, 450)
    given, fresh = (
        {key: stored[key][rows] for key in ("images", "labels")}
        for rows in (slice(count), slice(count, None))
    )
    return given, fresh


def signs(run: Run) -> tuple[demur.Guard, Arrays]:
    model = {"model": run.data / "models" / "signs-cnn.onnx", "mean": 0.35, "std": 0.27}
    stored, fresh = (
        dict(np.load(run.data / "small" / f"signs-{part}.npz")) for part in ("calibration", "field")
    )
    ways = {"`--group track`": "track", "Found from the images": None}
    guards, rows = [], []
    for title in run.size(list(ways), list(ways)[:1]):
        seeds = range(run.size(SEEDS[ways[title]], 1))
        guards += [
            guard_of(run, stored, model | {"group": ways[title], "seed": seed}) for seed in seeds
        ]
        results = [
            judged(guard, fresh["images"], fresh["labels"]) for guard in guards[-len(seeds) :]
        ]
        caught = ", ".join(f"{rejected[wrong].mean():.0%}" for wrong, rejected in results)
        alarms = ", ".join(f"{rejected[~wrong].mean():.1%}" for wrong, rejected in results)
        rows.append([title, caught, alarms, processor()])
    run.report("video", ["Groups", "Mistakes caught", "Right answers rejected", "Processor"], rows)
    return guards[0], fresh


def cifar10(run: Run) -> tuple[demur.Guard, Arrays]:
    (given, fresh), model = (
        cut(run, "cifar10", CIFAR_IMAGES),
        Subject.named("resnet20", run).options,
    )
    promises = run.size(CIFAR_PROMISES, {"tiny": {"per_class": True, "max_error": 0.2}})
    guards, rows = [guard_of(run, given, model, **promise) for promise in promises.values()], []
    for title, guard in zip(promises, guards, strict=True):
        wrong, rejected = judged(guard, fresh["images"], fresh["labels"])
        worst = max(rejected[~wrong & (fresh["labels"] == label)].mean() for label in range(10))
        shares = (~rejected).mean(), wrong[~rejected].mean(), rejected[~wrong].mean(), worst
        rows.append([title, *(f"{share:.1%}" for share in shares), processor()])
    header = [
        "Promise",
        "Accepted",
        "Wrong among them",
        "Right answers rejected",
        "In the worst class",
        "Processor",
    ]
    run.report("stills", header, rows)
    return guards[0], fresh


def mnist(run: Run) -> tuple[demur.Guard, Arrays]:
    given, fresh = cut(run, "mnist", 4000)
    return guard_of(
        run, given, {"model": run.data / "models" / "mnist-8.onnx", "std": 1 / 255}
    ), fresh


def resnet18(run: Run) -> tuple[demur.Guard, Arrays]:
    subject = Subject.named("resnet18", run)
    guard = demur.load(guard_for(subject, run.cache), "cpu", spin=False)
    return guard, subject.labelled_images(subject.parts["test"].labelled)


SETS = {
    "signs": ("Traffic signs", signs),
    "cifar10": ("CIFAR-10 ResNet-20", cifar10),
    "mnist": ("MNIST", mnist),
    "resnet18": ("ImageNet ResNet-18", resnet18),
}


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    header = ["Guard", "Flat frames rejected", "Noise rejected", "Half-dead mistakes rejected"]
    for title, measured in map(SETS.__getitem__, arguments.sets):
        guard, fresh = measured(run)
        run.report("dead-frames", header, [dead_frames(title, guard, fresh)])
        run.report("not-dead", ["Guard", *ORDINARY], [taken_for_dead(title, guard, fresh)])
    escapes(run)


if __name__ == "__main__":
    main()
