"""Clean streams of made-up scores, in which every alarm is false."""

import numpy as np

import demur
from demur.field.baseline import baseline_of
from demur.field.monitor import DEFAULT_FRAMES, Monitor
from demur.promises.sample import Sample

_TRACKS, _CALIBRATIONS_SHARE, _THRESHOLD = 400, 0.7, 1.645


def simulated_alarms(
    rng: np.random.Generator, calibrated: int, frames: int, objects: int, length: int, shared: float
) -> int:
    """Scores are standard normal, and the frames of a track have `shared` of that variance in
    common. The calibration's tracks have `calibrated` frames, and the stream's `length`."""

    def scores(tracks: np.ndarray, share: float) -> np.ndarray:
        common = rng.normal(0, share**0.5, tracks.max() + 1)[tracks]
        return np.asarray(common + rng.normal(0, (1 - share) ** 0.5, len(tracks)))

    groups = np.arange(_TRACKS).repeat(calibrated)
    sample = Sample(scores(groups, _CALIBRATIONS_SHARE), 0 * groups, groups, 0 * groups)
    monitor = Monitor(baseline_of(sample, 0.05, 1), DEFAULT_FRAMES)
    turns = (np.arange(frames // objects)[:, None] + rng.integers(length, size=objects)) // length
    stream = scores((turns * objects + np.arange(objects)).ravel(), shared).tolist()
    verdicts = (demur.Verdict("", 0, 0.5, score, score > _THRESHOLD, None) for score in stream)
    return sum(monitor.update(verdict) is not None for verdict in verdicts)
