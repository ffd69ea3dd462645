"""From frame to verdicts, beside OpenCV's resize and bare ONNX Runtime. Use a quiet machine."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from PIL import Image

import demur
from benchmarks.support.cache import Arrays
from benchmarks.support.guards import guard_for
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.subjects import Subject
from demur.format.guard_file import bare_classifier
from demur.images.preparing import Preparation, prepare
from demur.jobs.latency import interleaved

MODELS = ("resnet18", "resnet50", "vit")
FRAME, BOXES, BATCH = (1920, 1080), 16, 8
WAYS = ("The model's own", "demur's", "OpenCV's")
_SENSOR_NOISE = 3


def by_hand(image: np.ndarray, form: Preparation) -> np.ndarray:
    """As a user would write it: cut out the centre, resize with OpenCV, and swap the channels."""
    if form.resize == "crop":
        side = round(min(image.shape[:2]) * form.height / (form.cover or form.shape)[0])
        top, left = ((size - side) // 2 for size in image.shape[:2])
        image = image[top : top + side, left : left + side]
    return cv2.cvtColor(cv2.resize(image, (form.width, form.height)), cv2.COLOR_BGR2RGB)


def timed(title: str, path: Path, photo: Path, seconds: float, boxes: int) -> list[list[object]]:
    guard, options = demur.load(path, "cpu", threads=1), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(bare_classifier(path.read_bytes()), options)
    frame, form = _filmed(photo, FRAME, 0), guard.card.preparation
    rng = np.random.default_rng(0)
    sizes = rng.integers(60, 400, (boxes, 2))
    corners = rng.integers(0, FRAME - sizes)
    edges = np.hstack([corners, corners + sizes])

    def theirs(images: Sequence[np.ndarray]) -> object:
        batches = (images[start : start + BATCH] for start in range(0, len(images), BATCH))
        inputs = (np.stack([by_hand(image, form) for image in batch]) for batch in batches)
        return [session.run(None, {"image": batch})[0].argmax(1) for batch in inputs]

    jobs: dict[str, dict[str, Callable[[], object]]] = {
        "One frame": {
            "theirs": lambda: theirs([frame]),
            "ours": lambda: guard.predict(frame, bgr=True),
        },
        f"{BOXES} boxes": {
            "theirs": lambda: theirs([frame[y:v, x:u] for x, y, u, v in edges]),
            "ours": lambda: guard.predict_regions(frame, edges, bgr=True),
        },
    }
    rows: list[list[object]] = []
    for job, calls in jobs.items():
        times = interleaved(calls, seconds, warm_up=1)
        medians = [f"{np.median(times[side]):.3g}" for side in calls]
        rows.append([title, job, *medians, np.median(times["ours"] / times["theirs"]), processor()])
    return rows


def _filmed(photo: Path, size: tuple[int, int] | None, seed: int) -> np.ndarray:
    """A BGR frame of that size; or in the photograph's proportions, with a shorter side of 1080."""
    small = np.asarray(Image.open(photo).convert("RGB"))[..., ::-1]
    scale = min(FRAME) / min(small.shape[:2])
    frame = cv2.resize(small, size, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    cv2.setRNGSeed(seed)
    noise = np.empty((len(frame), frame[0].size), np.int16)
    cv2.randn(noise, np.zeros(1), np.full(1, _SENSOR_NOISE, float))
    return np.asarray((frame + noise.reshape(frame.shape)).clip(0, 255), np.uint8)


def verdicts_by_way(path: Path, photos: Sequence[Path]) -> dict[str, Arrays]:
    guard = demur.load(path, "cpu", spin=False)
    form, found = guard.card.preparation, []
    for seed, photo in enumerate(photos):
        frame = _filmed(photo, None, seed)
        # Unstaged, it gives the bytes of the model's own library; the tests hold it to that.
        own = prepare(frame, replace(form, staged=False), bgr=True)
        found.append(
            guard.predict_batch([own, guard.prepare(frame, bgr=True), by_hand(frame, form)])
        )
    return {
        way: {name: np.array([getattr(v, name) for v in column]) for name in ("index", "rejected")}
        for way, column in zip(WAYS, zip(*found, strict=True), strict=True)
    }


def accuracy_rows(subject: Subject, path: Path, run: Run) -> list[list[object]]:
    (photos, labels), rows = subject.photos(), subject.parts["test"].labelled
    found = run.cache(verdicts_by_way, path, photos[rows][: run.size(None, 6)])
    table: list[list[object]] = []
    for way, verdicts in found.items():
        right = verdicts["index"] == labels[rows][: len(verdicts["index"])]
        same = verdicts["index"] == found[WAYS[0]]["index"]
        shares = right.mean(), same.mean(), verdicts["rejected"][right].mean()
        table.append([subject.title, way, *(f"{share:.1%}" for share in shares)])
    return table


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=MODELS, default=MODELS[:1])
    options.add_argument("--seconds", type=float, default=30, help="for each row")
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    cv2.setNumThreads(1)
    for name in arguments.models:
        subject = Subject.named(name, run)
        path, seconds = guard_for(subject, run.cache), run.size(arguments.seconds, 0)
        rows = timed(subject.title, path, subject.photos()[0][0], seconds, run.size(BOXES, 2))
        header = ["Model", "", "OpenCV and bare, ms", "demur, ms", "Ratio", "Processor"]
        run.report("frames", header, rows, keys=2)
        header = ["Model", "Resizing", "Top-1", "Same label as its own", "Good images rejected"]
        run.report("frames-accuracy", header, accuracy_rows(subject, path, run), keys=2)


if __name__ == "__main__":
    main()
