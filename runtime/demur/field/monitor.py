"""Tell, with no labels, that a stream has left what was calibrated.

Two sums gather evidence (Page's CUSUM): that all levels have risen, and that a few frames stand far
out, as strangers do. baseline.py defines a level. Frames of one object repeat their evidence, so
the limit of the sums grows with the number of frames that one new piece takes (novelty.py).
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
_USUAL = NormalDist().cdf(-_FAR_OUT)
# Log likelihood ratios, of a frame that is not far out and of one that is, if that share doubles.
_FAR_EVIDENCE = math.log((1 - 2 * _USUAL) / (1 - _USUAL)), math.log(2)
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
    """The frames since a suspicion began."""

    since: int = 0
    frames: int = 0
    rejected: int = 0
    levels: float = 0.0
    evidence: float = 0.0
    limit: float = 0.0
    reached: bool = False


@dataclass
class _State:
    guard: int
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
        self._baseline, self._between = baseline, frames
        self._calibrated = 2 * ALLOWANCE / baseline.steepness
        self._spread = max(1 - pvariance(baseline.class_levels), 0.1)  # of levels within a class
        self._state = _restored(state, zlib.crc32(msgspec.json.encode(baseline.edges)))
        self._repeats = Repeats(self._state.recent, self._state.period)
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
        """An alarm as it begins. Another of its cause comes only after the stream has recovered.

        A frame that a video codec `predicted` from others may repeat them in a live scene too."""
        if not isinstance(verdict, Verdict):
            raise DemurError(
                f"A {type(verdict).__name__} is no verdict. Pass what predict returns."
            )
        state, baseline = self._state, self._baseline
        state.frames += 1
        state.alarms.pop("silent", None)
        if not 0 <= verdict.index < len(baseline.class_levels) and verdict.score == math.inf:
            return None  # an empty crop shows nothing of the camera
        edges, score = baseline.edges, verdict.score
        rank = bisect_left(edges, score) if math.isfinite(score) else len(edges)
        level = LEVEL_STEP * (rank - len(edges) / 2)
        far = _FAR_EVIDENCE[level > _FAR_OUT]
        level -= baseline.class_levels[verdict.index % len(baseline.class_levels)]

        repeats = self._repeats
        if not (predicted or repeats.go_on(verdict)):
            state.repeated.frames = 0
            state.alarms.pop("frozen", None)
        if repeats.period:
            self._extend(state.repeated, verdict, level)
        if repeats.is_frozen(state.repeated.frames):
            return self._raise("frozen", state.repeated)
        if repeats.is_doubled and not predicted:
            return None

        # What outlasts a track is a fault, which would pass for correlation once it is mended.
        if not (drift := state.alarms.get("drift")) or state.frames - drift.since <= LONGEST_TRACK:
            self._history.append(math.floor(level / LEVEL_STEP + 0.5))
        steps = 2 * ALLOWANCE * (level - ALLOWANCE), far
        stretches = state.risen, state.far_out
        due = [self._gather(*pair, verdict, level) for pair in zip(stretches, steps, strict=True)]
        if any(stretch.reached and not stretch.frames for stretch in stretches):
            state.risen, state.far_out = _Stretch(), _Stretch()
            state.alarms.pop("drift", None)
            return None
        return self._raise("drift", stretches[due.index(True)]) if any(due) else None

    def _gather(self, stretch: _Stretch, step: float, verdict: Verdict, level: float) -> bool:
        """Whether the evidence has reached its limit."""
        self._extend(stretch, verdict, level)
        stretch.evidence += step
        stretch.limit = stretch.limit or self._limit(self._calibrated)
        if stretch.evidence >= stretch.limit and "drift" not in self._state.alarms:
            if stretch.rejected > self._baseline.rejected * stretch.frames:
                levels = LEVEL_STEP * np.fromiter(self._history, np.float64)
                piece = frames_a_piece(levels, stretch.frames, self._calibrated, self._spread)
                stretch.limit = self._limit(piece)
            else:  # A hard scene can stay for ever. While it is accepted, nothing is amiss.
                stretch.evidence = 0
        if stretch.evidence <= 0:
            stretch.evidence, stretch.frames, stretch.limit = 0.0, 0, 0.0
        elif (
            stretch.evidence >= stretch.limit
        ):  # capped, so a long alarm ends as soon as a short one
            stretch.evidence, stretch.reached = stretch.limit, True
        return stretch.reached

    def _limit(self, piece: float) -> float:
        return piece * max(math.log(2 * ALLOWANCE**2 * self._between / piece), 1)

    def _extend(self, stretch: _Stretch, verdict: Verdict, level: float) -> None:
        if not stretch.frames:
            stretch.since, stretch.rejected, stretch.levels = self._state.frames - 1, 0, 0.0
        stretch.frames += 1
        stretch.rejected += verdict.rejected
        stretch.levels += level

    def _raise(self, cause: Literal["drift", "frozen"], seen: _Stretch) -> Alarm | None:
        if cause in self._state.alarms:
            return None
        share, shift = seen.rejected / seen.frames, seen.levels / seen.frames
        alarm = Alarm(cause, seen.since, self.frames - 1, share, self._baseline.rejected, shift)
        return self._state.alarms.setdefault(cause, alarm)


@dataclass
class _Header:
    guard: int
    version: int = 1


def _restored(text: str | None, guard: int) -> _State:
    """A state of another version holds other evidence, so the monitor starts afresh."""
    try:
        if text is None or msgspec.json.decode(text, type=_Header).version != _VERSION:
            return _State(guard)
        state = msgspec.json.decode(text, type=_State)
    except msgspec.DecodeError as error:
        raise DemurError(f"The monitor's state is damaged ({error}). Drop it.") from error
    if state.guard != guard:
        raise DemurError("The monitor's state belongs to another guard. Drop it.")
    return state
