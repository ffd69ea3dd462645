"""Save doubtful frames, with a table of their verdicts in which to label them."""

import contextlib
import hashlib
import io
import threading
import time
import warnings
from pathlib import Path

from demur.addresses import without_password
from demur.cells import as_text
from demur.data import kept
from demur.errors import DemurError
from demur.field.kept_folder import KeptFolder
from demur.format.card import Card
from demur.images.decoding import ImageLike, decode, is_empty
from demur.verdict import Verdict

DEFAULT_MEGABYTES = 1000
RANDOM_SHARE = 0.01  # of all frames
NEAR_SHARE = 0.1  # of the accepted frames near the threshold
_NEAR_EDGES = 2  # of the baseline's, below the threshold: half a standard deviation


class Keeper:
    """Saves rejected frames, some near the threshold, and some at random.

    `Guard.keeper` makes one. It never deletes a frame: at its cap it stops, with one warning.
    """

    def __init__(
        self, folder: Path, megabytes: float, random: float, card: Card, threshold: float
    ) -> None:
        if not megabytes > 0:
            raise DemurError(f"A cap of {megabytes:g} MB holds nothing. Give more than 0.")
        if not 0 <= random <= 1:
            raise DemurError(f"{random:g} is no share of the frames. Give 0 to 1, such as 0.05.")
        self._folder = KeptFolder(folder, megabytes)
        self._lock = threading.Lock()
        self._random = random
        self._near = _near_limit(card, threshold)
        self._stopped = False
        self._offered = 0
        self._last = (0.0, 0.0)  # the latest verdict's score and confidence

    def offer(
        self,
        image: ImageLike,
        verdict: Verdict,
        *,
        bgr: bool = False,
        source: str = "",
        seconds: float | None = None,
        group: str | None = None,
    ) -> Path | None:
        """The file, if this frame was kept. Offer every frame: some are kept at random."""
        with self._lock:
            why = self._reason_to_keep(verdict)
            if self._stopped or why is None or is_empty(image):
                return None
            picture = io.BytesIO()
            decode(image, bgr=bgr).save(picture, "PNG", compress_level=1)
            seconds = time.time() if seconds is None else seconds
            source = without_password(str(source))
            group = kept.time_window(source, seconds) if group is None else str(group)
            cells = _cells(verdict, source, seconds, group)
            try:
                return self._folder.add(why, picture.getvalue(), cells)
            except OSError as error:
                self._stopped = True
                message = f"No more frames are kept in {self._folder.path}: {_cause(error)}."
        with contextlib.suppress(RuntimeWarning):  # where warnings are errors, verdicts still go on
            warnings.warn(f"{message} The verdicts go on.", RuntimeWarning, stacklevel=2)
        return None

    def _reason_to_keep(self, verdict: Verdict) -> str | None:
        """Count a frame, and return why to keep it: random, rejected or near; or else None."""
        previous = self._last
        self._last = (verdict.score, verdict.confidence)
        self._offered += 1
        # The draw is a hash: a seeded generator would repeat its draws after every restart.
        digest = hashlib.blake2s(repr((self._last, self._offered)).encode()).digest()
        draw = int.from_bytes(digest[:4], "big") / 2**32
        if draw < self._random:
            return kept.RANDOM
        if previous == self._last:
            return None  # a frozen camera would fill the folder
        if verdict.rejected:
            return kept.REJECTED
        near = verdict.score > self._near and draw > 1 - NEAR_SHARE
        return kept.NEAR if near else None


def _near_limit(card: Card, threshold: float) -> float:
    """The score above which an accepted frame is near the threshold.

    It is an edge of the baseline. With no edge below the threshold, it is the next lower threshold
    that the card lists.
    """
    edges = card.baseline.edges if card.baseline else ()
    lower_edges = [edge for edge in edges if edge < threshold]
    if lower_edges:
        return min(lower_edges[-_NEAR_EDGES:])
    lower = [point.threshold for point in card.operating_points if point.threshold < threshold]
    return max(lower, default=threshold)


def _cells(verdict: Verdict, source: str, seconds: float, group: str) -> tuple[object, ...]:
    """A frame's row in the table, from the column `answer` on."""
    return (
        as_text(verdict.label),
        f"{verdict.confidence:.4f}",
        f"{verdict.score:.4f}",
        int(verdict.rejected),
        verdict.reason or "",
        as_text(source),
        f"{seconds:.3f}",
        as_text(group),
    )


def _cause(error: OSError) -> str:
    """Why a frame could not be saved, in words for the warning."""
    if error.strerror:
        return error.strerror
    if isinstance(error, TimeoutError):
        return "another process holds its lock"
    return str(error)
