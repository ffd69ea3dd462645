"""Tell, with no labels, that a stream has left what was calibrated. baseline.py has the method."""

import math
import zlib
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from demur.errors import DemurError
from demur.field.baseline import ALLOWANCE, LEVEL_STEP
from demur.format.card import Baseline
from demur.verdict import Verdict

DEFAULT_FRAMES = 300_000  # between false alarms: nearly three hours at 30 a second
FROZEN_FRAMES, _REMEMBERED = 20, 32
_SMOOTHER = 0.1  # by so much less than the calibration's roughness, frames count for less
_SLOW_CHANGE, _BURST = 1 / 64, 3  # the fast mean is noisy, so it counts only when far lower
_LEAST_PACE = 1 / 40  # over the steepness: a covered lens is smooth too, and must be noticed


@dataclass(frozen=True)
class Alarm:
    """Frames are counted from 0, over all the verdicts that the monitor was given."""

    cause: Literal["drift", "frozen"]
    since: int
    frame: int
    rejected: float  # the share, since then
    expected: float  # the share at calibration
    shift: float  # of the scores since then, in standard deviations of the calibration's

    def __str__(self) -> str:
        span = f"since frame {self.since:,} ({self.frame - self.since + 1:,} frames)"
        if self.cause == "frozen":
            return f"frozen: the camera has only repeated itself {span}"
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
    alarm: Alarm | None = None


@dataclass
class _State:
    guard: int
    level: float = 0.0
    fast_roughness: float = 0.0
    slow_roughness: float = 0.0
    frames: int = 0
    total: float = 0.0
    drift: _Stretch = field(default_factory=_Stretch)
    repeats: _Stretch = field(default_factory=_Stretch)
    recent: list[int] = field(default_factory=list)


class Monitor:
    """Watches one stream, in order. `Guard.monitor` makes one."""

    def __init__(self, baseline: Baseline, frames: float, state: str | None = None) -> None:
        if not 100 <= frames < math.inf:
            raise DemurError(
                f"{frames:g} frames between false alarms are unusable. Give 100 or more."
            )
        self._baseline, steepness = baseline, baseline.steepness
        self._limit = math.log(max(frames * steepness * ALLOWANCE, math.e)) / steepness
        self._smooth = max(baseline.roughness - _SMOOTHER, 0.6 * baseline.roughness) + 1e-9
        guard = zlib.crc32(msgspec.json.encode(baseline))
        self._state = _State(guard, slow_roughness=self._smooth / 2)
        if state is not None:
            try:
                self._state = msgspec.json.decode(state, type=_State)
            except msgspec.DecodeError as error:
                raise DemurError(f"The monitor's state is damaged ({error}). Drop it.") from error
        if self._state.guard != guard:
            raise DemurError("The monitor's state belongs to another guard. Drop it.")

    @property
    def frames(self) -> int:
        return self._state.frames

    @property
    def alarm(self) -> Alarm | None:
        """The alarm that still holds."""
        return self._state.repeats.alarm or self._state.drift.alarm

    def state(self) -> str:
        """JSON, from which `Guard.monitor(state=...)` goes on."""
        return msgspec.json.encode(self._state).decode()

    def update(self, verdict: Verdict) -> Alarm | None:
        """An alarm as it begins. Another of its cause comes only after the stream has recovered."""
        if not isinstance(verdict, Verdict):
            raise DemurError(
                f"A {type(verdict).__name__} is no verdict. Pass what predict returns."
            )
        state, baseline = self._state, self._baseline
        state.frames += 1
        if not 0 <= verdict.index < len(baseline.class_levels) and verdict.score == math.inf:
            return None  # an empty crop shows nothing of the camera
        edges, score = baseline.edges, verdict.score
        rank = bisect_left(edges, score) if math.isfinite(score) else len(edges)
        level = LEVEL_STEP * (rank - len(edges) / 2)
        excess = level - baseline.class_levels[verdict.index % len(baseline.class_levels)]

        if self._is_repeat(verdict):
            self._extend(state.repeats, verdict, excess)
            return self._raise("frozen", state.repeats, state.repeats.frames >= FROZEN_FRAMES)
        state.repeats.frames, state.repeats.alarm = 0, None

        step = excess - ALLOWANCE
        total = state.total + step * self._pace(level, always_counts=verdict.rejected or step < 0)
        if total <= 0:
            state.total, state.drift.frames, state.drift.alarm = 0.0, 0, None
            return None
        state.total = min(total, self._limit)  # so that a long alarm ends as soon as a short one
        self._extend(state.drift, verdict, excess)
        return self._raise("drift", state.drift, total >= self._limit)

    def _is_repeat(self, verdict: Verdict) -> bool:
        """Of any recent frame, since a stalled driver may go round its buffers. Sensor noise moves
        the last digits of these numbers."""
        logit = verdict.logits.item(0) if len(verdict.logits) else 0.0
        if math.isnan(verdict.score + verdict.confidence + logit):
            return False
        recent, key = self._state.recent, hash((verdict.score, verdict.confidence, logit))
        if key in recent:
            return True
        recent.append(key)
        del recent[:-_REMEMBERED]
        return False

    def _pace(self, level: float, always_counts: bool) -> float:
        """A scene that lingers is one piece of evidence, however many frames show it. Rejected
        frames always count a little, and so must the usual ones, which offset them."""
        state, baseline = self._state, self._baseline
        step, state.level = min((level - state.level) ** 2, 1), level
        state.fast_roughness += baseline.steepness / 2 * (step - state.fast_roughness)
        state.slow_roughness += _SLOW_CHANGE * (step - state.slow_roughness)
        roughness = min(_BURST * state.fast_roughness, state.slow_roughness)
        pace = (roughness / self._smooth) ** 12
        return min(max(pace, always_counts * _LEAST_PACE / baseline.steepness), 1.0)

    def _extend(self, stretch: _Stretch, verdict: Verdict, excess: float) -> None:
        if not stretch.frames:
            stretch.since, stretch.rejected, stretch.levels = self._state.frames - 1, 0, 0.0
        stretch.frames += 1
        stretch.rejected += verdict.rejected
        stretch.levels += excess

    def _raise(self, cause: Literal["drift", "frozen"], seen: _Stretch, due: bool) -> Alarm | None:
        if seen.alarm or not due:
            return None
        share, shift = seen.rejected / seen.frames, seen.levels / seen.frames
        frame = self._state.frames - 1
        seen.alarm = Alarm(cause, seen.since, frame, share, self._baseline.rejected, shift)
        return seen.alarm
