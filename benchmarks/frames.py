"""From frame to verdicts, beside OpenCV's resize and bare ONNX Runtime. Use a quiet machine."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import onnxruntime
from PIL import Image

import demur
from benchmarks.support.cache import Arrays
from benchmarks.support.cpp import cpp_guard
from benchmarks.support.guards import guard_for
from benchmarks.support.processes import python
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.subjects import Subject
from demur.format.guard_file import bare_classifier, read_guard
from demur.format.rewriting import under_card
from demur.images.preparing import Preparation, prepare
from demur.jobs.latency import interleaved

MODELS = ("mobilenet-small", "mobilenet-large", "resnet18")
FRAME, BOXES, BATCH = (1920, 1080), 16, 8
VIDEO_FRAMES = 600
WAYS = ("The model's own", "demur's", "OpenCV's")
_SENSOR_NOISE = 3
_BY_HAND = """
import sys, cv2, onnxruntime
session, video = onnxruntime.InferenceSession(sys.argv[1]), cv2.VideoCapture(sys.argv[2])
share, size, method = float(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5])
while (frame := video.read()[1]) is not None:
    side = round(min(frame.shape[:2]) * share)
    top, left = ((length - side) // 2 for length in frame.shape[:2])
    centre = frame[top : top + side, left : left + side]
    small = cv2.resize(centre, (size, size), interpolation=method)
    print(session.run(None, {"image": cv2.cvtColor(small, cv2.COLOR_BGR2RGB)[None]})[0].argmax())
"""


def by_hand(image: np.ndarray, form: Preparation, method: int = cv2.INTER_LINEAR) -> np.ndarray:
    """As a user would write it: cut out the centre, resize with OpenCV, and swap the channels."""
    if form.resize == "crop":
        side = round(min(image.shape[:2]) * form.height / (form.cover or form.shape)[0])
        top, left = ((size - side) // 2 for size in image.shape[:2])
        image = image[top : top + side, left : left + side]
    small = cv2.resize(image, (form.width, form.height), interpolation=method)
    return cv2.cvtColor(small, cv2.COLOR_BGR2RGB)


def _nearest_in_opencv(form: Preparation) -> int:
    """Of its ways to resize, only INTER_AREA averages, as Pillow's filters do."""
    return cv2.INTER_LINEAR if form.interpolation == "linear" else cv2.INTER_AREA


def timed(
    title: str, path: Path, photo: Path, seconds: float, boxes: int, cpp: Path | None
) -> list[list[object]]:
    guard, options = demur.load(path, "cpu", threads=1), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(bare_classifier(path.read_bytes()), options)
    frame, form = _filmed(photo, FRAME, 0), guard.card.preparation
    method = _nearest_in_opencv(form)
    rng = np.random.default_rng(0)
    sizes = rng.integers(60, 400, (boxes, 2))
    corners = rng.integers(0, FRAME - sizes)
    edges = np.hstack([corners, corners + sizes])

    def theirs(images: Sequence[np.ndarray]) -> object:
        batches = (images[start : start + BATCH] for start in range(0, len(images), BATCH))
        inputs = (np.stack([by_hand(image, form, method) for image in batch]) for batch in batches)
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
    with contextlib.ExitStack() as stack:
        if cpp:
            in_cpp = stack.enter_context(cpp_guard(cpp, path, frame))
            jobs["One frame, C++"] = {"theirs": lambda: theirs([frame]), "ours": in_cpp}
        return [_row(title, job, interleaved(calls, seconds, 1)) for job, calls in jobs.items()]


def _row(title: str, job: str, times: Arrays) -> list[object]:
    medians = [
        f"{np.median(values):,.{2 if np.median(values) < 10 else 0}f}" for values in times.values()
    ]
    return [title, job, *medians, f"{np.median(times['ours'] / times['theirs']):.2f}", processor()]


def video_row(title: str, path: Path, video: Path, run: Run) -> list[object]:
    """Whole processes, on every core."""
    form, bare = read_guard(path)[1].preparation, path.with_suffix(".bare")
    bare.write_bytes(bare_classifier(path.read_bytes()))
    share = form.height / (form.cover or form.shape)[0]
    commands: dict[str, list[object]] = {
        "theirs": ["-c", _BY_HAND, bare, video, share, form.height, _nearest_in_opencv(form)],
        "ours": ["-m", "demur", "run", path, video],
    }
    times: dict[str, list[float]] = {side: [] for side in commands}
    for side in [*commands] * run.size(5, 1):
        start = time.perf_counter()
        python(run.cache.folder, *commands[side])
        times[side].append(1000 * (time.perf_counter() - start))
    bare.unlink()
    job = f"`demur run`, {VIDEO_FRAMES} frames of H.264"
    return _row(title, job, {side: np.array(values) for side, values in times.items()})


def _write_video(path: Path, photos: Sequence[Path], count: int) -> None:
    """The camera pans over a new photograph every second. 8 Mbit/s is usual for 1080p."""
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", 30, {"preset": "veryfast"})
        stream.width, stream.height, stream.bit_rate = *FRAME, 8_000_000
        for number in range(count):
            if number % 30 == 0:
                scene = _filmed(photos[number // 30], (FRAME[0] + 120, FRAME[1]), number)
            shown = scene[:, 4 * (number % 30) :][:, : FRAME[0]]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(shown.copy(), "bgr24")))
        video.mux(stream.encode())


def _filmed(photo: Path, size: tuple[int, int] | None, seed: int) -> np.ndarray:
    """A BGR frame of that size; or in the photograph's proportions, with a shorter side of 1080."""
    small = np.asarray(Image.open(photo).convert("RGB"))[..., ::-1]
    scale = min(FRAME) / min(small.shape[:2])
    frame = cv2.resize(small, size, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    cv2.setRNGSeed(seed)
    noise = np.empty((len(frame), frame[0].size), np.int16)
    cv2.randn(noise, np.zeros(1), np.full(1, _SENSOR_NOISE, float))
    return np.asarray((frame + noise.reshape(frame.shape)).clip(0, 255), np.uint8)


def _with_linear(target: Path, guard: Path) -> None:
    """The same graph behind the other resize, which is all that its time depends on."""
    content, card = read_guard(guard)
    preparation = replace(card.preparation, interpolation="linear")
    target.write_bytes(under_card(content, replace(card, preparation=preparation)))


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
    options.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options.add_argument("--seconds", type=float, default=10, help="for each row")
    options.add_argument("--cpp", type=Path, help="a folder with ONNX Runtime's and JSON's headers")
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    cv2.setNumThreads(1)
    for name in arguments.models:
        subject = Subject.named(name, run)
        path, seconds = guard_for(subject, run.cache), run.size(arguments.seconds, 0)
        photos = subject.photos()[0]
        video = run.cache.file(".mp4", _write_video, photos[:20], run.size(VIDEO_FRAMES, 2))
        guards = {"": path, ", `linear`": run.cache.file(".onnx", _with_linear, path)}
        rows = []
        for suffix, guard in guards.items():
            title = subject.title + suffix
            rows += timed(title, guard, photos[0], seconds, run.size(BOXES, 2), arguments.cpp)
            rows.append(video_row(title, guard, video, run))
        header = ["Model", "", "OpenCV and bare, ms", "demur, ms", "Ratio", "Processor"]
        run.report("frames", header, rows, keys=2)
        header = ["Model", "Resizing", "Top-1", "Same label as its own", "Right answers rejected"]
        run.report("frames-accuracy", header, accuracy_rows(subject, path, run), keys=2)


if __name__ == "__main__":
    main()
