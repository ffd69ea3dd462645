"""Ways to raise an alarm on a stream of verdicts: demur's, a windowed rate, and alibi-detect's."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import demur

Watcher = Callable[[demur.Verdict], bool]
Start = Callable[[], Watcher]  # on a fresh stream
_WINDOW, _ALIBI_WINDOW = 300, 100


def own(guard: demur.Guard, frames: float) -> Start:
    def start() -> Watcher:
        monitor = guard.monitor(false_alarm_frames=frames)
        # A resampled stream does repeat itself, which is no false alarm of the camera's.
        return lambda verdict: bool((alarm := monitor.update(verdict)) and alarm.cause == "drift")

    return start


def windowed_rate(share: float) -> Start:
    def start() -> Watcher:
        window: deque[bool] = deque(maxlen=_WINDOW)

        def watch(verdict: demur.Verdict) -> bool:
            window.append(verdict.rejected)
            return sum(window) > share * _WINDOW

        return watch

    return start


def alibi(test: str, reference: Sequence[demur.Verdict], frames: int) -> Start:
    """Cramér-von Mises reads the scores, and Fisher's exact test the rejections."""
    from alibi_detect.cd import CVMDriftOnline, FETDriftOnline

    field, build = {"CvM": ("score", CVMDriftOnline), "Fisher": ("rejected", FETDriftOnline)}[test]
    values = np.array([getattr(verdict, field) for verdict in reference], float)
    np.random.seed(0)  # noqa: NPY002 - it draws from NumPy's global state
    sample = np.random.default_rng(0).permutation(values)[:1000, None]
    window = min(_ALIBI_WINDOW, frames // 10)
    detector: Any = build(sample, frames, [window], n_bootstraps=5 * frames, verbose=False)

    def start() -> Watcher:
        detector.reset_state()
        return lambda verdict: bool(
            detector.predict(np.array([getattr(verdict, field)], float))["data"]["is_drift"]
        )

    return start


def endless(
    verdicts: Sequence[demur.Verdict], tracks: np.ndarray, rng: np.random.Generator
) -> Iterator[demur.Verdict]:
    """Whole tracks, drawn at random with replacement."""
    pieces = np.split(np.arange(len(tracks)), np.flatnonzero(np.diff(tracks)) + 1)
    whole = [[verdicts[row] for row in piece] for piece in pieces]
    while True:
        for at in rng.integers(len(whole), size=256).tolist():
            yield from whole[at]
