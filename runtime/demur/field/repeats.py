"""Tell that a stream only repeats itself. Sensor noise moves the last digits of a live one."""

import math
from collections import deque
from collections.abc import Sequence

from demur.verdict import Verdict

_BUFFERS = 32  # a stalled driver may go round so many, in any order
# A camera may double some frames and still be live. A frozen one repeats at least:
_FEWEST_REPEATS = 20  # verdicts
_FEWEST_ROUNDS = 8  # periods
_REMEMBERED = 2**14  # verdicts, and so boxes in a frame


class Repeats:
    """Finds the period with which verdicts repeat exactly. A verdict's key is its hash."""

    def __init__(self, recent: Sequence[int], period: int) -> None:
        self.period = period  # verdicts in a round of the repeats; 0 after a new verdict
        self._keys = deque(recent)
        self._count = len(recent)  # of all keys so far, forgotten ones too
        self._last_seen = {key: at for at, key in enumerate(recent)}

    def go_on(self, verdict: Verdict) -> bool:
        """Record a verdict, and return whether it continues a run of repeats.

        One that does not may start a new run, which sets `period`.
        """
        logit = verdict.logits.item(0) if len(verdict.logits) else 0.0
        if math.isnan(verdict.score + verdict.confidence + logit):
            self.period = 0
            return False
        key = hash((verdict.score, verdict.confidence, logit))
        goes_on = 0 < self.period <= len(self._keys) and self._keys[-self.period] == key
        if not goes_on:
            was_doubled = self.is_doubled
            self.period = self._count - self._last_seen.get(key, self._count)
            # A stalled driver's buffers come in any order, so a short period may change in a run.
            goes_on = was_doubled and self.is_doubled
        self._keys.append(key)
        self._last_seen[key] = self._count
        self._count += 1
        if len(self._keys) > _REMEMBERED:
            oldest = self._keys.popleft()
            if self._last_seen[oldest] < self._count - _REMEMBERED:
                del self._last_seen[oldest]
        return goes_on

    @property
    def is_doubled(self) -> bool:
        """Whether the latest verdict repeats one of the last `_BUFFERS`."""
        return 0 < self.period <= _BUFFERS

    def is_frozen(self, repeats: int) -> bool:
        """Whether a run of so many repeats, at the present period, shows a frozen camera."""
        return repeats >= max(_FEWEST_REPEATS, _FEWEST_ROUNDS * self.period)

    @property
    def recent(self) -> list[int]:
        """The latest keys, for a saved state: one period or `_BUFFERS`, whichever is more."""
        return list(self._keys)[-max(self.period, _BUFFERS) :]
