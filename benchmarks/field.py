"""Tracks and the monitor, on traffic-sign video and CIFAR-10 stills that calibration never saw."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product

import numpy as np

import demur
from benchmarks.support import alarms
from benchmarks.support.cameras import Camera
from benchmarks.support.guards import guard_for
from benchmarks.support.lenses import FAULTS, spoilt
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.simulated import simulated_alarms
from benchmarks.support.subjects import Subject
from demur.field.monitor import DEFAULT_FRAMES

_BEFORE, _LONGEST = 300, 3000  # clean frames before a fault begins; frames waited for its alarm
_ONSETS, _STILLS, _CROPS, _OBJECTS = 100, 3000, 2000, (1, 4, 16)


@dataclass(frozen=True)
class Stream:
    title: str
    guard: demur.Guard
    tracks: np.ndarray
    labels: np.ndarray
    clean: list[demur.Verdict]
    faulty: dict[str, list[demur.Verdict]]  # each at the strength that triples the share rejected

    @classmethod
    def of(cls, name: str, seed: int, run: Run) -> "Stream":
        subject = Subject.named("resnet20" if run.tiny else name, run)
        guard = demur.load(guard_for(subject, run.cache, seed), "cpu", spin=False)
        if name == "signs":
            fresh = dict(np.load(run.data / "small" / "signs-field.npz"))
        else:
            fresh = subject.labelled_images(slice(-run.size(_STILLS, 100), None))
        images, labels = fresh["images"], fresh["labels"]
        clean = guard.predict_batch(images)
        tripled = 3 * float(np.mean([verdict.rejected for verdict in clean]))
        faulty = {fault: spoilt(guard, images, fault, tripled) for fault in FAULTS}
        title = f"{'Sign video' if name == 'signs' else 'CIFAR-10 stills'}, seed {seed}"
        return cls(title, guard, fresh.get("track", np.arange(len(labels))), labels, clean, faulty)

    def endless(self, fault: str | None, seed: int) -> Iterator[demur.Verdict]:
        verdicts = self.faulty[fault] if fault else self.clean
        return alarms.endless(verdicts, self.tracks, np.random.default_rng(seed))


def first_alarm(watch: alarms.Watcher, verdicts: Iterator[demur.Verdict], most: int) -> int | None:
    return next(
        (at + 1 for at, verdict in enumerate(islice(verdicts, most)) if watch(verdict)), None
    )


def delays(start: alarms.Start, stream: Stream, fault: str, onsets: int) -> np.ndarray:
    found = []
    for seed in range(onsets):
        watch = start()
        if first_alarm(watch, stream.endless(None, 1000 + seed), _BEFORE):
            watch = start()
        found.append(first_alarm(watch, stream.endless(fault, seed), _LONGEST) or _LONGEST)
    return np.array(found)


def between_false_alarms(start: alarms.Start, stream: Stream, most: int) -> str:
    verdicts, frames, count = stream.endless(None, 0), 0, 0
    while frames < most and count < 50:
        found = first_alarm(start(), verdicts, most - frames)
        frames, count = frames + found if found else most, count + bool(found)
    return f"{frames // count:,} ({count} seen)" if count else f"none in {frames:,}"


def track_row(stream: Stream) -> list[object]:
    pieces = np.split(np.arange(len(stream.tracks)), np.flatnonzero(np.diff(stream.tracks)) + 1)
    frames = [[stream.clean[row] for row in piece] for piece in pieces]
    ends = [[*map(stream.guard.track().update, one)][-1] for one in frames], [f[-1] for f in frames]
    cells = []
    for verdicts in ends:
        accepted = [
            verdict.index == stream.labels[piece[0]]
            for verdict, piece in zip(verdicts, pieces, strict=True)
            if not verdict.rejected
        ]
        cells.append(f"{len(accepted)} accepted, {accepted.count(False)} wrong")
    return [stream.title, len(pieces), *cells]


def monitor_row(stream: Stream, onsets: int, most: int) -> list[object]:
    monitor, began = stream.guard.monitor(), time.perf_counter()
    raised = sum(bool(monitor.update(verdict)) for verdict in stream.clean)
    microseconds = 1e6 * (time.perf_counter() - began) / len(stream.clean)
    frozen = first_alarm(lambda v: bool(monitor.update(v)), iter([stream.clean[0]] * 99), 99)
    start = alarms.own(stream.guard, DEFAULT_FRAMES)
    cells = [np.percentile(delays(start, stream, fault, onsets), [50, 90]) for fault in FAULTS]
    return [
        stream.title,
        f"{raised} in {len(stream.clean):,}",
        between_false_alarms(start, stream, most),
        *(f"{median:.0f} ({late:.0f})" for median, late in cells),
        frozen,
        f"{microseconds:.1f}",
        processor(),
    ]


def peer_rows(stream: Stream, run: Run) -> Iterator[list[object]]:
    guard, usual = stream.guard, 1 - stream.guard.card.figures["coverage"]
    reference = guard.predict_batch(np.load(run.data / "small" / "signs-calibration.npz")["images"])
    ways = {f"demur, {n:,}": alarms.own(guard, n) for n in (1000, 10_000, DEFAULT_FRAMES)}
    ways |= {f"Windowed rate, {n} times": alarms.windowed_rate(n * usual) for n in (2, 3, 4)}
    for test in run.size(("CvM", "Fisher"), ("Fisher",)):
        frames = run.size(1000, 100)
        ways[f"alibi-detect {test}, {frames:,}"] = alarms.alibi(test, reference, frames)
    for name, start in ways.items():
        slow = name.startswith("alibi")
        onsets, most = run.size((10, 10_000) if slow else (_ONSETS, 10**6), (1, 200))
        late = chain(*(delays(start, stream, fault, onsets) for fault in FAULTS))
        yield [name, between_false_alarms(start, stream, most), f"{np.median([*late]):.0f}"]


def stranger_row(run: Run, seeds: range, runs: int) -> list[object]:
    """Unknown defects are shuffled in among the fresh crops, about one in nine."""
    camera, found = Camera.named("boards", run), []
    assert camera.unknown_test is not None
    for seed in seeds:
        guard = demur.load(camera.guard(run.cache, seed), "cpu", spin=False)
        sets = camera.test, camera.unknown_test
        crops = [verdict for one in sets for verdict in guard.predict_batch(one["images"])]
        for turn in range(runs):
            order = np.random.default_rng(turn).permutation(len(crops))
            watch = alarms.own(guard, DEFAULT_FRAMES)()
            found.append(first_alarm(watch, (crops[at] for at in order), _CROPS))
    delay = np.median([one or _CROPS for one in found])
    return [camera.title, f"{sum(map(bool, found))} of {len(found)}", f"{delay:.0f}"]


def simulated_rows(frames: int, runs: int) -> Iterator[list[object]]:
    rng = np.random.default_rng(0)
    for (title, calibrated), length in product({"Stills": 1, "Video": 15}.items(), (5, 30, 120)):
        cells = []
        for objects in _OBJECTS:
            counts = [
                sum(
                    simulated_alarms(rng, calibrated, frames, objects, length, shared)
                    for _ in range(runs)
                )
                for shared in (0.2, 0.5, 0.9)
            ]
            cells.append(", ".join(map(str, counts)))
        yield [title, length, *cells, f"{runs * frames / DEFAULT_FRAMES:.1f}"]


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=3, help="of the sign video's guard")
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    videos = [Stream.of("signs", seed, run) for seed in range(run.size(arguments.seeds, 1))]
    header = ["Stream", "Tracks", "`guard.track()`", "The last frame alone"]
    run.report("tracks", header, map(track_row, videos))
    header = ["Stream", "Alarms in order", "Frames between false alarms", *FAULTS, "Frozen"]
    sizes = run.size((_ONSETS, 10**6), (2, 500))
    rows = [monitor_row(stream, *sizes) for stream in (*videos, Stream.of("resnet20", 0, run))]
    run.report("monitor", [*header, "µs a frame", "Processor"], rows)
    row = stranger_row(run, range(run.size(3, 1)), run.size(10, 1))
    run.report("monitor-strangers", ["Stream", "Noticed within 2,000", "Median delay"], [row])
    header = ["Calibrated on", "Frames a track", *(f"{n} in view" for n in _OBJECTS), "Due"]
    run.report("monitor-grid", header, simulated_rows(*run.size((300_000, 4), (160, 1))), keys=2)
    header = ["Detector and its setting", "Frames between false alarms", "Median delay"]
    run.report("monitor-peers", header, peer_rows(videos[0], run))


if __name__ == "__main__":
    main()
