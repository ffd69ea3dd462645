"""Merge the verdicts of one object into one answer."""

import math
from dataclasses import replace

from demur.errors import DemurError
from demur.verdict import Verdict

FADING = 0.9  # of a vote, with each later frame: an object that comes nearer is seen better
_FORGOTTEN = 1e-3  # the weight under which an answer is dropped


class Track:
    """An exponentially weighted vote over one object's frames. `Guard.track` makes one.

    Accepted frames vote for their answer. It stands when it has over half of all frames' weight,
    twice that of the other answers, and the latest vote: a tracker may have swapped two objects.
    """

    def __init__(self) -> None:
        self._weight = 0.0  # of all frames
        self._last_vote = -1  # the answer of the latest accepted frame
        self._seen: dict[int, float] = {}  # by answer: the weight of its frames
        self._votes: dict[int, float] = {}  # by answer: the weight of its accepted frames
        self._latest: dict[tuple[int, bool], Verdict] = {}  # by answer, and whether it was rejected

    def update(self, verdict: Verdict) -> Verdict:
        """Add a frame's verdict, and return the object's verdict from all frames so far.

        That is the latest accepted verdict of the answer that stands. If none stands, it is a
        rejected verdict of the likeliest answer.
        """
        if not isinstance(verdict, Verdict):
            raise DemurError(
                f"A {type(verdict).__name__} is no verdict. Pass what predict returns."
            )
        self._fade()
        self._weight += 1
        self._seen[verdict.index] = self._seen.get(verdict.index, 0) + 1
        self._latest[verdict.index, verdict.rejected] = verdict
        votes_so_far = self._votes.setdefault(verdict.index, 0)
        if not verdict.rejected:
            self._votes[verdict.index] = votes_so_far + 1
            self._last_vote = verdict.index

        leader = max(self._votes, key=self._votes.__getitem__)
        votes = self._votes[leader]
        is_clear = 2 * votes > self._weight and 3 * votes > 2 * sum(self._votes.values())
        if is_clear and leader == self._last_vote:
            return self._latest[leader, False]
        # An empty crop has no answer, so it leads only where nothing else was seen.
        likeliest = max(self._seen, key=lambda at: (at >= 0, self._seen[at] + self._votes[at]))
        if doubted := self._latest.get((likeliest, True)):
            return doubted
        outvoted = self._latest[likeliest, False]
        return replace(outvoted, score=math.inf, rejected=True, reason="misclassified")

    def _fade(self) -> None:
        """Age every weight by one frame, and drop the answers that have faded away."""
        self._weight *= FADING
        for index in list(self._seen):
            self._seen[index] *= FADING
            self._votes[index] *= FADING
            if self._seen[index] < _FORGOTTEN:
                del self._seen[index], self._votes[index]
                for rejected in (False, True):
                    self._latest.pop((index, rejected), None)
