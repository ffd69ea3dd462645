"""Tell, with no labels, that a stream has left what was calibrated.

Two CUSUM tests run side by side: Page (1954), "Continuous inspection schemes". Each sums a log
likelihood ratio over the frames, as evidence = max(0, evidence + ratio), up to a limit.

    risen:    2 k (level - k), for a mean level of 2 k against 0, where k is the allowance
    far out:  for twice the usual share of very high levels, as strangers bring

baseline.py defines a level. Frames of one object repeat their evidence, so the limit grows with the
levels' integrated autocorrelation time (novelty.py).
"""

import math
import zlib
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field, replace
from statistics import NormalDist, pvariance
from typing import Literal

import msgspec
import numpy as np

from demur.errors import DemurError
from demur.field.baseline import ALLOWANCE, LEVEL_STEP
from demur.field.novelty import HISTORY, LONGEST_TRACK, frames_a_piece
from demur.field.repeats import Repeats
from demur.format.card import Baseline
from demur.verdict import Verdict

DEFAULT_FRAMES = 300_000  # between false alarms: nearly three hours at 30 a second
_FAR_OUT = 1.5  # a level. Answers get no allowance for their class here: strangers favour hard ones
_USUAL = NormalDist().cdf(-_FAR_OUT)  # the share of frames that are far out
# A frame's log likelihood ratio, for twice that share.
_LOG_RATIO_IF_FAR = math.log(2)
_LOG_RATIO_IF_NOT_FAR = math.log((1 - 2 * _USUAL) / (1 - _USUAL))
_VERSION = 2  # of the state
_ZERO = ord("O")  # a state stores each level as a letter


@dataclass(frozen=True)
class Alarm:
    """Frames are counted from 0, over all the verdicts that the monitor was given."""

    cause: Literal["drift", "frozen", "silent"]
    since: int
    frame: int
    rejected: float  # the share, since then
    expected: float  # the share at calibration
    shift: float  # of the scores since then, in standard deviations of the calibration's

    def __str__(self) -> str:
        span = f"since frame {self.since:,} ({self.frame - self.since + 1:,} frames)"
        if self.cause == "silent":
            return f"silent: the camera has sent nothing since frame {self.since:,}"
        if self.cause == "frozen":
            return (
                f"frozen: the camera has only repeated itself {span}. A still scene can look the "
                "same in compressed video, such as H.264"
            )
        return (
            f"drift: scores are {self.shift:.1f} standard deviations above the calibration's "
            f"{span}, and {self.rejected:.0%} are rejected, against {self.expected:.0%}"
        )


@dataclass
class _Stretch:
    """The frames since a CUSUM statistic last left 0, or since a run of repeats began."""

    since: int = 0
    frames: int = 0
    rejected: int = 0
    levels: float = 0.0  # their sum
    evidence: float = 0.0  # the CUSUM statistic
    limit: float = 0.0  # its decision limit; 0 until it is set
    reached: bool = False


@dataclass
class _State:
    """What `Monitor.state` saves. The names of its fields, and of a stretch's, are stored."""

    guard: int  # a checksum of the baseline's edges
    version: int = _VERSION
    frames: int = 0
    risen: _Stretch = field(default_factory=_Stretch)
    far_out: _Stretch = field(default_factory=_Stretch)
    repeated: _Stretch = field(default_factory=_Stretch)
    alarms: dict[str, Alarm] = field(default_factory=dict)
    recent: list[int] = field(default_factory=list)
    period: int = 0
    history: str = ""


class Monitor:
    """Watches one stream, in order. `Guard.monitor` makes one."""

    def __init__(self, baseline: Baseline, frames: float, state: str | None = None) -> None:
        if not 100 <= frames < math.inf:
            raise DemurError(
                f"{frames:g} frames between false alarms are unusable. Give 100 or more."
            )
        self._baseline = baseline
        self._false_alarm_frames = frames
        # The integrated autocorrelation time at which normal levels have the baseline's steepness.
        self._calibrated_time = 2 * ALLOWANCE / baseline.steepness
        self._spread = max(1 - pvariance(baseline.class_levels), 0.1)  # of levels within a class
        self._state = _restored(state, zlib.crc32(msgspec.json.encode(baseline.edges)))
        self._repeats = Repeats(self._state.recent, self._state.period)
        # The latest levels, in whole steps.
        self._history = deque((ord(one) - _ZERO for one in self._state.history), HISTORY)

    @property
    def frames(self) -> int:
        return self._state.frames

    @property
    def alarm(self) -> Alarm | None:
        """The alarm that still holds."""
        return next(reversed(self._state.alarms.values()), None)

    def state(self) -> str:
        """JSON, from which `Guard.monitor(state=...)` goes on."""
        repeats = self._repeats
        history = "".join(chr(_ZERO + steps) for steps in self._history)
        state = replace(self._state, recent=repeats.recent, period=repeats.period, history=history)
        return msgspec.json.encode(state).decode()

    def silence(self) -> Alarm | None:
        """Say that the camera has stopped sending. An alarm, unless it was silent already."""
        state = self._state
        if "silent" in state.alarms:
            return None
        alarm = Alarm("silent", state.frames, state.frames, 0.0, self._baseline.rejected, 0.0)
        return state.alarms.setdefault("silent", alarm)

    def update(self, verdict: Verdict, *, predicted: bool = False) -> Alarm | None:
        """Add a verdict. Returns an alarm as it begins, and otherwise None.

        Another alarm of the same cause comes only after the stream has recovered. A frame that a
        video codec `predicted` from others may repeat them in a live scene too, so it never starts
        a run of repeats.
        """
        if not isinstance(verdict, Verdict):
            raise DemurError(
                f"A {type(verdict).__name__} is no verdict. Pass what predict returns."
            )
        state = self._state
        baseline = self._baseline
        state.frames += 1
        state.alarms.pop("silent", None)
        if not 0 <= verdict.index < len(baseline.class_levels) and verdict.score == math.inf:
            return None  # an empty crop shows nothing of the camera
        edges = baseline.edges
        rank = bisect_left(edges, verdict.score) if math.isfinite(verdict.score) else len(edges)
        level = LEVEL_STEP * (rank - len(edges) / 2)
        far_out_ratio = _LOG_RATIO_IF_FAR if level > _FAR_OUT else _LOG_RATIO_IF_NOT_FAR
        level -= baseline.class_levels[verdict.index % len(baseline.class_levels)]

        repeats = self._repeats
        if not (predicted or repeats.go_on(verdict)):
            state.repeated.frames = 0
            state.alarms.pop("frozen", None)
        if repeats.period:
            self._extend(state.repeated, verdict, level)
        if repeats.is_frozen(state.repeated.frames):
            return self._begin_alarm("frozen", state.repeated)
        if repeats.is_doubled and not predicted:
            return None  # a doubled frame is no new evidence
        return self._test_for_drift(verdict, level, far_out_ratio)

    def _test_for_drift(self, verdict: Verdict, level: float, far_out_ratio: float) -> Alarm | None:
        """Add a frame to both CUSUM tests. Returns a drift alarm as it begins."""
        state = self._state
        drift = state.alarms.get("drift")
        # What outlasts a track is a fault, which would pass for correlation once it is mended.
        if drift is None or state.frames - drift.since <= LONGEST_TRACK:
            self._history.append(math.floor(level / LEVEL_STEP + 0.5))

        self._add_evidence(state.risen, 2 * ALLOWANCE * (level - ALLOWANCE), verdict, level)
        self._add_evidence(state.far_out, far_out_ratio, verdict, level)
        reached = [stretch for stretch in (state.risen, state.far_out) if stretch.reached]
        if not reached:
            return None
        has_recovered = any(stretch.frames == 0 for stretch in reached)
        if has_recovered:
            state.risen, state.far_out = _Stretch(), _Stretch()
            state.alarms.pop("drift", None)
            return None
        return self._begin_alarm("drift", reached[0])

    def _add_evidence(
        self, stretch: _Stretch, log_ratio: float, verdict: Verdict, level: float
    ) -> None:
        """One step of a CUSUM test. It sets `stretch.reached` once the evidence is at its limit.

        The limit starts as the calibration's. When the evidence gets there, the limit is found
        again from the stream's own autocorrelation, which costs too much for every frame.
        """
        self._extend(stretch, verdict, level)
        stretch.evidence += log_ratio
        if not stretch.limit:
            stretch.limit = self._limit(self._calibrated_time)
        if stretch.evidence >= stretch.limit and "drift" not in self._state.alarms:
            if stretch.rejected > self._baseline.rejected * stretch.frames:
                levels = LEVEL_STEP * np.fromiter(self._history, np.float64)
                time = frames_a_piece(levels, stretch.frames, self._calibrated_time, self._spread)
                stretch.limit = self._limit(time)
            else:  # A hard scene can stay for ever. While it is accepted, nothing is amiss.
                stretch.evidence = 0
        if stretch.evidence <= 0:
            stretch.evidence = 0.0
            stretch.frames = 0
            stretch.limit = 0.0
        elif stretch.evidence >= stretch.limit:
            stretch.evidence = stretch.limit  # so that a long alarm ends as soon as a short one
            stretch.reached = True

    def _limit(self, time: float) -> float:
        """The decision limit h, for an integrated autocorrelation time t.

        It is at least t. Otherwise it solves this approximation of the average run length, where k
        is the allowance:

            frames between false alarms = t exp(h / t) / (2 k^2)
        """
        return time * max(math.log(2 * ALLOWANCE**2 * self._false_alarm_frames / time), 1)

    def _extend(self, stretch: _Stretch, verdict: Verdict, level: float) -> None:
        """Count a frame in a stretch. An empty stretch starts again at this frame."""
        if not stretch.frames:
            stretch.since = self._state.frames - 1
            stretch.rejected = 0
            stretch.levels = 0.0
        stretch.frames += 1
        stretch.rejected += verdict.rejected
        stretch.levels += level

    def _begin_alarm(self, cause: Literal["drift", "frozen"], seen: _Stretch) -> Alarm | None:
        """A new alarm about the frames `seen`; None if one of this cause still holds."""
        if cause in self._state.alarms:
            return None
        share = seen.rejected / seen.frames
        shift = seen.levels / seen.frames
        alarm = Alarm(cause, seen.since, self.frames - 1, share, self._baseline.rejected, shift)
        return self._state.alarms.setdefault(cause, alarm)


@dataclass
class _Header:
    """The part of a saved state that every version can read."""

    guard: int
    version: int = 1


def _restored(text: str | None, guard: int) -> _State:
    """The state that `text` holds, or a fresh one if it is None.

    A state of another version holds other evidence, so it gives a fresh one too.
    """
    try:
        if text is None or msgspec.json.decode(text, type=_Header).version != _VERSION:
            return _State(guard)
        state = msgspec.json.decode(text, type=_State)
    except msgspec.DecodeError as error:
        raise DemurError(f"The monitor's state is damaged ({error}). Drop it.") from error
    if state.guard != guard:
        raise DemurError("The monitor's state belongs to another guard. Drop it.")
    return state
