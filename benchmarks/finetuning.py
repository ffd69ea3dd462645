"""`--finetune` beside `--refit`, softmax, a probe, and plain fine-tuning by hand."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.own_camera import NO_ATTACKER, outputs, percent, probe_logs
from benchmarks.support.cache import Arrays, Cache
from benchmarks.support.cameras import Camera, rows_of
from benchmarks.support.run import Run, parser
from benchmarks.support.scoring import COMPARED_AT
from demur.data.image_set import ImageSet
from demur.errors import DemurError
from demur.promises.promise import DEFAULT_RATE
from demur_calibrate.classifier.loading import load_classifier
from demur_calibrate.figures.metrics import softmax_doubt
from demur_calibrate.finetuning.trainable import Trainable
from demur_calibrate.finetuning.training import Lesson, train
from demur_calibrate.options import InputOptions
from demur_calibrate.pipeline import calibrate
from demur_export.exporting import export

CAMERAS = ("usps", "digits", "belgium", "cartoons", "boards", "blur")
COUNTS, SEEDS = (100, 300, 1000, 3000), 3
IN_THE_README = {"usps": 300, "digits": 300, "belgium": 1000, "cartoons": 1000}  # the real ones
PROMISED_ON, PROMISES = 300, 20  # labels, and calibrations
REJECTED, MAX_ERROR = 0.1, 0.02
# The learning-rate factor of fine-tuning by hand, as one who had tried a few would set it.
BY_HAND = dict.fromkeys(CAMERAS, 0.01) | {"blur": 0.003, "cartoons": 0.003}


@dataclass(frozen=True)
class Guarded:
    found: dict[str, Arrays]  # for each set of images
    fitted: np.ndarray  # the rows of DATA's fit part
    is_tuned: bool
    accepted: float  # of the test, under --max-error; 0 where that is refused


def guarded(camera: Camera, seed: int, options: dict[str, Any], sets: dict[str, Arrays]) -> Guarded:
    with tempfile.TemporaryDirectory() as scratch:
        data, ood, guard = (Path(scratch, name) for name in ("data.npz", "ood.npz", "guard.onnx"))
        np.savez(data, allow_pickle=False, **camera.data)
        if camera.unknown:
            np.savez(ood, images=camera.unknown["images"])
            options = options | {"ood": ood}
        made = calibrate(
            data=data,
            output=Path(scratch, "cal"),
            seed=seed,
            progress=False,
            thumbnails=False,
            **camera.options | options,
        )
        export(made, guard)
        found = {name: outputs(guard, images) for name, images in sets.items()}
        try:
            strict = export(made, guard, max_error=MAX_ERROR)
            accepted = 1 - float(outputs(strict, camera.test)["reject"].mean())
        except DemurError:
            accepted = 0.0
        held_out = made.read_scores().test.clean.position
    fitted = np.setdiff1d(np.arange(len(camera.data["labels"])), held_out)
    return Guarded(found, fitted, made.card.finetuned, accepted)


def by_hand(camera: Camera, factor: float, seed: int, sets: dict[str, Arrays]) -> dict[str, Arrays]:
    """One run on all of the camera's DATA, with no care for absent classes, and softmax after it.

    A factor of 0 leaves the network as it is.
    """
    given, images = camera.options, camera.data["images"]
    form = InputOptions.of(*map(given.get, ("size", "resize", "mean", "std", "bgr")))
    example = ImageSet("", [""], lambda _: images[0])
    classifier = load_classifier(given["model"], example, form, given.get("weights"))
    trainable = Trainable(classifier, images[:3], torch.device("cpu"))
    weights = trainable.original
    if factor:
        labels, groups = camera.data["labels"], np.arange(len(images))
        lesson = Lesson.of(images, labels, groups, trainable.logits(weights, images))
        lesson = replace(lesson, is_present=np.ones(trainable.classes, bool))
        weights = train(trainable, lesson, factor, np.random.default_rng(seed), lambda: None)
    found = {}
    for name, stored in sets.items():
        logits = trainable.logits(weights, stored["images"])
        answers = logits.argmax(1)
        found[name] = {
            "score": softmax_doubt(logits, answers),
            "wrong": answers != stored["labels"],
        }
    return found


def wrong_accepted(found: Arrays) -> float:
    """In 1,000 images, when the worst tenth is rejected."""
    accepted = found["score"] <= np.quantile(found["score"], 1 - REJECTED)
    return 1000 * float(np.mean(found["wrong"] & accepted))


def probed(pool: Arrays, labels: np.ndarray, test: Arrays, truth: np.ndarray) -> Arrays:
    """The probe's own answers: it is the classifier here, and not only a judge of one."""
    logs = probe_logs(pool, labels, test)
    answers = logs.argmax(1)
    return {"score": softmax_doubt(logs, answers), "wrong": answers != truth}


def figures(name: str, camera: Camera, cache: Cache, seed: int) -> list[float]:
    """Wrong answers accepted by each way; then the shares accepted under --max-error."""
    labels, test = camera.data["labels"], {"test": camera.test}
    # A hundred labels can keep no promise of 5%.
    options: dict[str, Any] = {"group": ".*"} | ({"false_reject": 0.2} if len(labels) < 300 else {})
    tuned = cache(guarded, camera, seed, options | {"finetune": True}, test)
    sets = test | {"pool": camera.data}
    refit = cache(guarded, camera, seed, options | NO_ATTACKER | {"refit": True}, sets)
    pool, taps = refit.found["pool"], refit.found["test"]
    ways = [cache(by_hand, camera, 0, 0, test)["test"]]
    for rows in (tuned.fitted, np.arange(len(labels))):
        ways.append(probed(rows_of(pool, rows), labels[rows], taps, camera.test["labels"]))
        ways.append(cache(by_hand, camera.given(rows), BY_HAND[name], seed, test)["test"])
    ways += [taps, tuned.found["test"]]
    return [*map(wrong_accepted, ways), refit.accepted, tuned.accepted, tuned.is_tuned]


def mistakes(run: Run, name: str, counts: Sequence[int], seeds: range) -> None:
    camera = Camera.named(name, run)
    rows = []
    for count in sorted({min(count, len(camera.data["labels"])) for count in counts}):
        few = replace(camera.given(slice(count)), unknown=None)
        try:
            found = np.array([figures(name, few, run.cache, seed) for seed in seeds])
        except DemurError as refusal:
            print(f"{camera.title}, {count:,} labels: {refusal}")
            continue
        *wrong, by_refit, by_tuning, _ = found.mean(0)
        rows.append([camera.title, f"{count:,}", *(f"{value:.1f}" for value in wrong)])
        if count == IN_THE_README.get(name) or run.tiny:
            shown = [rows[-1][at] for at in (0, 1, 2, 5, 6, 8)]
            ways = ["Softmax", "Probe", "Fine-tuned by hand", "demur `--finetune`"]
            run.report("headline", ["Camera", "Labels", *ways], [shown])
        rows[-1] += [
            f"{by_refit:.0%}",
            f"{by_tuning:.0%}",
            f"{found[:, -1].sum():.0f} of {len(seeds)}",
        ]
    peers = ["Probe", "By hand", "Probe, every label", "By hand, every label"]
    ours = ["`--refit`", "`--finetune`"]
    accepted = [f"Accepted, {way}" for way in ours]
    header = ["Camera", "Labels", "Softmax", *peers, *ours, *accepted, "Tuned"]
    run.report("finetune", header, rows, keys=2)


def absent(run: Run, name: str, seeds: range) -> None:
    """The Belgian signs lack classes. From any other camera, each seed leaves out two."""
    camera, found = Camera.named(name, run), []
    for seed in seeds:
        if name == "belgium" and not run.tiny:
            few, others = camera, dict(np.load(run.data / "small" / "signs-test.npz"))
        else:
            kept = np.flatnonzero(~np.isin(camera.data["labels"], [2 * seed, 2 * seed + 1]))
            few = replace(camera.given(kept[:1000]), unknown=None, unknown_test=None)
            few, others = replace(few, options=few.options | {"group": ".*"}), camera.test
        sets = {
            "test": rows_of(few.test, np.isin(few.test["labels"], few.data["labels"])),
            "absent": rows_of(others, ~np.isin(others["labels"], few.data["labels"])),
        }
        if few.unknown_test:
            sets["unknown"] = few.unknown_test
        tuned = run.cache(guarded, few, seed, {"finetune": True}, sets)
        ways = [
            run.cache(by_hand, few, 0, 0, sets),
            run.cache(by_hand, few.given(tuned.fitted), BY_HAND[name], seed, sets),
            tuned.found,
        ]
        found.append([*map(kept_and_passed, ways)])
    rows = [
        [camera.title, way, *("-" if np.isnan(share) else percent(share) for share in shares)]
        for way, shares in zip(
            ("Softmax", "By hand", "`--finetune`"), np.mean(found, 0), strict=True
        )
    ]
    header = ["Accuracy", "Accuracy on absent classes", "Right and accepted", "Strangers accepted"]
    run.report("finetune-absent", ["Camera", "", *header], rows, keys=2)


def kept_and_passed(found: dict[str, Arrays]) -> list[float]:
    test, lacking = found["test"], found["absent"]
    limit = np.quantile(test["score"][~test["wrong"]], 1 - COMPARED_AT)
    return [
        float(np.mean(~test["wrong"])),
        float(np.mean(~lacking["wrong"])),
        float(np.mean(~lacking["wrong"] & (lacking["score"] <= limit))),
        float(np.mean(found["unknown"]["score"] <= limit)) if "unknown" in found else np.nan,
    ]


def promise(run: Run, seeds: range) -> None:
    """Each seed draws its labels and its fresh images from one pool, as a promise supposes."""
    camera, rejected = Camera.named("usps", run), []
    for seed in seeds:
        order = np.random.default_rng(seed).permutation(len(camera.data["labels"]))
        fresh = run.size(rows_of(camera.data, order[PROMISED_ON:]), camera.test)
        few = replace(camera.given(order[:PROMISED_ON]), test=fresh)
        options = NO_ATTACKER | {"group": ".*", "finetune": True}
        found = run.cache(guarded, few, seed, options, {"fresh": fresh}).found["fresh"]
        rejected.append(float(found["reject"][~found["wrong"]].mean()))
    broken = f"{sum(share > DEFAULT_RATE for share in rejected)} of {len(seeds)}"
    row = [camera.title, percent(float(np.mean(rejected))), percent(max(rejected)), broken]
    header = ["Camera", "Right answers rejected", "At most", "Over the promised 5%"]
    run.report("finetune-promise", header, [row])


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--cameras", nargs="*", choices=CAMERAS, default=CAMERAS)
    options.add_argument("--counts", nargs="+", type=int, default=COUNTS, help="of labels")
    options.add_argument(
        "--absent", nargs="*", choices=BY_HAND, default=["belgium", "usps", "boards"]
    )
    options.add_argument("--promises", type=int, default=PROMISES, help="calibrations to try")
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    seeds = range(run.size(SEEDS, 1))
    for name in arguments.cameras:
        mistakes(run, name, arguments.counts, seeds)
    for name in arguments.absent:
        absent(run, name, seeds)
    if arguments.promises:
        promise(run, range(run.size(arguments.promises, 1)))


if __name__ == "__main__":
    main()
