"""Save doubtful frames, with a table of their verdicts in which to label them."""

import contextlib
import hashlib
import io
import threading
import time
import warnings
from collections.abc import Sequence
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
RANDOM_SHARE, NEAR_SHARE = 0.01, 0.1  # of all frames; of the accepted ones near the threshold
_NEAR_EDGES = 2  # of the baseline's, below the threshold: half a standard deviation


class Keeper:
    """`Guard.keeper` makes one. It never deletes a frame: at its cap it stops, with one warning."""

    def __init__(
        self, folder: Path, megabytes: float, random: float, card: Card, threshold: float
    ) -> None:
        if not megabytes > 0:
            raise DemurError(f"A cap of {megabytes:g} MB holds nothing. Give more than 0.")
        if not 0 <= random <= 1:
            raise DemurError(f"{random:g} is no share of the frames. Give 0 to 1, such as 0.05.")
        self._folder, self._lock = KeptFolder(folder, megabytes), threading.Lock()
        self._random, self._stopped = random, False
        self._offered, self._last = 0, (0.0, 0.0)
        below = [edge for edge in card.baseline.edges if edge < threshold] if card.baseline else []
        looser = [point.threshold for point in card.operating_points if point.threshold < threshold]
        self._near = min(below[-_NEAR_EDGES:]) if below else max(looser, default=threshold)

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
            decode(image, bgr=bgr).save(picture := io.BytesIO(), "PNG", compress_level=1)
            seconds = time.time() if seconds is None else seconds
            source = without_password(str(source))
            group = kept.time_window(source, seconds) if group is None else str(group)
            numbers = f"{verdict.confidence:.4f}", f"{verdict.score:.4f}", int(verdict.rejected)
            texts = verdict.reason or "", as_text(source), f"{seconds:.3f}", as_text(group)
            cells = as_text(verdict.label), *numbers, *texts
            try:
                return self._write(why, picture.getvalue(), cells)
            except OSError as error:
                stuck = isinstance(error, TimeoutError) and "another process holds its lock"
                self._stopped, cause = True, error.strerror or stuck or error
                message = f"No more frames are kept in {self._folder.path}: {cause}."
        with contextlib.suppress(RuntimeWarning):  # where warnings are errors, verdicts still go on
            warnings.warn(f"{message} The verdicts go on.", RuntimeWarning, stacklevel=2)
        return None

    def _reason_to_keep(self, verdict: Verdict) -> str | None:
        last, self._last = self._last, (verdict.score, verdict.confidence)
        self._offered += 1
        # A seeded generator would repeat its draws after every restart.
        digest = hashlib.blake2s(repr((self._last, self._offered)).encode()).digest()
        draw = int.from_bytes(digest[:4], "big") / 2**32
        if draw < self._random:
            return kept.RANDOM
        if last == self._last:
            return None  # a frozen camera would fill the folder
        if verdict.rejected:
            return kept.REJECTED
        near = verdict.score > self._near and draw > 1 - NEAR_SHARE
        return kept.NEAR if near else None

    def _write(self, why: str, picture: bytes, cells: Sequence[object]) -> Path:
        return self._folder.add(why, picture, cells)
