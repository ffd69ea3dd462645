"""Load a guard and ask it for verdicts."""

import logging
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from demur.arguments import coerce_arguments
from demur.engine import providers
from demur.engine.runners import make_runner
from demur.engine.sessions import nodes_on_cpu, open_session
from demur.engine.settings import SessionSettings
from demur.engine.tensorrt import on_tensorrt
from demur.errors import DemurError, ImageError, first_line
from demur.field.keeper import DEFAULT_MEGABYTES, RANDOM_SHARE, Keeper
from demur.field.monitor import DEFAULT_FRAMES, Monitor
from demur.field.tracks import Track
from demur.format.card import Card, OperatingPoint
from demur.format.guard_file import VERDICT_OUTPUTS, read_guard, with_threshold
from demur.images.decoding import Encoded, ImageLike, is_empty
from demur.images.preparing import Pixels, prepare
from demur.images.regions import crops_of
from demur.promises.promise import Promise
from demur.self_test import run_self_test, synthetic_image
from demur.verdict import Verdict

_log = logging.getLogger("demur")
_BYTES = np.dtype(np.uint8)


class Guard:
    """A loaded guard; `demur.load` makes one. Several threads may share it."""

    def __init__(
        self,
        session: Any,
        card: Card,
        settings: SessionSettings,
        point: OperatingPoint,
        reread: Callable[[], bytes],
    ) -> None:
        self._card, self._settings, self._point, self._reread = card, settings, point, reread
        self._prepared_shape = card.preparation.shape if card.input == "uint8" else None
        self._provider, self._cpu_nodes = session.get_providers()[0], nodes_on_cpu(session)
        self._runner, self._process = make_runner(session, VERDICT_OUTPUTS, settings), os.getpid()

    @property
    def card(self) -> Card:
        return self._card

    @property
    def classes(self) -> tuple[str, ...]:
        return self._card.classes

    @property
    def provider(self) -> str:
        return providers.short_name(self._provider)

    @property
    def cpu_nodes(self) -> list[str] | None:
        return self._cpu_nodes

    @property
    def threshold(self) -> float:
        return self._point.threshold

    @property
    def promise(self) -> Promise:
        return replace(self._card.promise, rate=self._point.promise.rate)

    @property
    def false_reject(self) -> float | None:
        return self._point.false_reject

    @property
    def max_error(self) -> float | None:
        return self._point.max_error

    def prepare(self, image: ImageLike, *, bgr: bool = False) -> Pixels:
        """The image at the classifier's size, as uint8 height x width x channels."""
        return prepare(image, self._card.preparation, bgr=bgr)

    def predict(self, image: ImageLike, *, bgr: bool = False) -> Verdict:
        """Judge a path, a file's bytes, a Pillow image, a video's frame, or a uint8 array."""
        # The network leaves the caches cold, so each call skipped shows on a small one.
        if not (
            type(image) is np.ndarray
            and image.shape == self._prepared_shape
            and image.dtype is _BYTES
            and bgr is False
        ):
            if is_empty(image):
                return self._of_nothing()
            image = self._graph_input(image, bgr)
        index, confidence, score, rejected, reason, logits = self._run(image[None])
        return self._verdict(
            logits[0], index.item(), confidence.item(), score.item(), rejected.item(), reason.item()
        )

    def predict_batch(self, images: Iterable[ImageLike], *, bgr: bool = False) -> list[Verdict]:
        """Judge any number of images, of any sizes, `max_batch` at a time."""
        if not np.iterable(images) or self._could_be_one_image(images):
            raise ImageError("predict_batch takes several images. Use predict, or pass a list.")
        inputs = (None if is_empty(image) else self._graph_input(image, bgr) for image in images)
        verdicts: list[Verdict] = []
        while batch := list(islice(inputs, self._settings.max_batch)):
            answers = self._answers([one for one in batch if one is not None])
            verdicts += [self._of_nothing() if one is None else next(answers) for one in batch]
        return verdicts

    def predict_regions(
        self, frame: ImageLike, boxes: ArrayLike, *, bgr: bool = False
    ) -> list[Verdict]:
        """Judge each box of one frame: left, top, right and bottom, in pixels."""
        return self.predict_batch(crops_of(frame, boxes, bgr), bgr=bgr)

    def track(self) -> Track:
        """For one object: `track.update(verdict)` gives the answer from all its frames so far."""
        return Track()

    @coerce_arguments
    def monitor(
        self, *, false_alarm_frames: float = DEFAULT_FRAMES, state: str | None = None
    ) -> Monitor:
        """For one stream: `monitor.update(verdict)` gives an alarm when it drifts or freezes."""
        if self._card.baseline is None:
            raise DemurError(
                f"This guard has format {self._card.format}, too old to carry what the monitor "
                "needs. Export it again from its calibration, or run `demur retune` on it."
            )
        baseline, shares = self._card.baseline, self._point.rejected
        if shares:  # it was loaded at another rate
            figures = self._card.figures
            right = figures["accuracy"]["value"] * figures.get("with_class", 1)
            rejected = right * shares["good"] + (1 - right) * shares.get("misclassified", 0)
            baseline = replace(baseline, rejected=rejected)
        return Monitor(baseline, false_alarm_frames, state)

    @coerce_arguments
    def keeper(
        self,
        folder: str | os.PathLike[str],
        *,
        megabytes: float = DEFAULT_MEGABYTES,
        random: float = RANDOM_SHARE,
    ) -> Keeper:
        """`keeper.offer(frame, verdict)` saves the frames that are worth labelling, and a
        share of all frames at `random`."""
        return Keeper(Path(folder), megabytes, random, self._card, self.threshold)

    def _answers(self, inputs: list[NDArray[Any]]) -> Iterator[Verdict]:
        *answer, logits = self._run(np.stack(inputs))
        yield from map(self._verdict, logits, *(output.tolist() for output in answer))

    def _run(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        if self._process != os.getpid():
            self._start_in_this_process()
        return self._runner(batch)

    def _start_in_this_process(self) -> None:
        """A fork copies no threads, and no GPU context."""
        if self._provider != providers.CPU:
            raise DemurError(
                f"The {self.provider} provider cannot be used across a fork. "
                "Load the guard in the child process."
            )
        if self._settings.threads != 1:
            session = open_session(self._reread(), self._provider, self._settings)
            self._runner = make_runner(session, VERDICT_OUTPUTS, self._settings)
        self._process = os.getpid()

    def _of_nothing(self) -> Verdict:
        logits = np.full(len(self.classes), np.nan, np.float32)
        return self._verdict(logits, -1, 0.0, math.inf, True, -1)

    def _could_be_one_image(self, images: object) -> bool:
        """Iterating over one frame would judge each of its rows as a grey image."""
        if isinstance(images, np.ndarray) and images.dtype == np.uint8 and images.ndim == 3:
            return self._card.preparation.channels == 3 or images.shape[2] <= 4
        return isinstance(images, str | os.PathLike | Encoded | Image)

    def _graph_input(self, image: ImageLike, bgr: bool) -> NDArray[Any]:
        card = self._card
        if card.input == "uint8":
            return prepare(image, card.preparation, bgr=bgr)
        if not (isinstance(image, np.ndarray) and image.dtype.kind == "f"):
            tensor: NDArray[Any] = card.tensor.from_pixels(self.prepare(image, bgr=bgr)[None])[0]
            return tensor
        if image.shape != card.tensor.shape or bgr:
            raise ImageError(
                f"This guard takes normalised RGB tensors of shape {card.tensor.shape}, not "
                f"{'BGR ' if bgr else ''}{image.shape}. Pass that, or the uint8 image itself."
            )
        return np.ascontiguousarray(image, np.float32)

    def _verdict(
        self,
        logits: NDArray[np.float32],
        index: int,
        confidence: float,
        score: float,
        rejected: bool,
        reason: int,
    ) -> Verdict:
        classes, kinds = self._card.classes, self._card.kinds
        return Verdict(
            # Logits that are not numbers leave the index undefined on some providers.
            classes[index] if 0 <= index < len(classes) else "",
            index,
            confidence,
            score,
            rejected or not math.isfinite(score),
            kinds[reason] if 0 <= reason < len(kinds) else None,
            logits,
        )


@coerce_arguments
def load(
    path: str | os.PathLike[str],
    provider: str = "auto",
    *,
    false_reject: float | None = None,
    max_error: float | None = None,
    threads: int | None = None,
    spin: bool = True,
    max_batch: int = 8,
    cache_dir: str | os.PathLike[str] | None = None,
    cuda_graph: bool = False,
    self_test: bool = True,
) -> Guard:
    """Load a guard file, warm it up and check its numbers. docs/runtime.md has the options.

    `auto` takes TensorRT, then CUDA, then the CPU, and warns of each installed one that failed.
    A provider given by name is used, or `DemurError` says why not.
    """
    if max_batch < 1 or (threads is not None and threads < 1):
        raise DemurError(f"max_batch ({max_batch}) and threads ({threads}) must be 1 or more.")
    file, asked = Path(path).absolute(), Promise.asked(false_reject, max_error)
    content, card = read_guard(Path(path))
    point = card.operating_point(asked)

    def at_the_point(content: bytes) -> bytes:
        return content if asked is None else with_threshold(content, point.threshold)

    def reread() -> bytes:
        content, again = read_guard(file)
        if again != card:
            raise DemurError(f"{path} changed before this process was forked. Load it again here.")
        return at_the_point(content)

    settings = replace(
        SessionSettings.for_guard(card, max_batch),
        threads=threads,
        spin=spin,
        cuda_graph=cuda_graph,
        cache_dir=None if cache_dir is None else Path(cache_dir),
    )

    guard = start_guard(at_the_point(content), card, point, settings, provider, self_test, reread)
    _log.info("Loaded %s on the %s provider.", path, guard.provider)
    return guard


def start_guard(
    content: bytes,
    card: Card,
    point: OperatingPoint,
    settings: SessionSettings,
    provider: str,
    self_test: bool,
    reread: Callable[[], bytes],
) -> Guard:
    def start(name: str) -> Guard:
        if name == providers.TENSORRT and card.precision == "int8":
            raise DemurError(
                "TensorRT cannot run this guard's form of INT8. "
                "Calibrate with --precision int8-tensorrt."
            )

        def attempt(own: SessionSettings) -> Guard:
            guard = Guard(open_session(content, name, own), card, own, point, reread)
            _warm_up(guard, self_test or own.half)
            return guard

        if name == providers.TENSORRT:
            return on_tensorrt(attempt, content, settings, card.precision == "fp16")
        return attempt(settings)

    *preferred, last = providers.candidates(provider)
    if provider == "auto" and not preferred and (conflict := providers.wheel_conflict()):
        warnings.warn(f"No GPU provider is available. {conflict}", RuntimeWarning, stacklevel=4)
    for name in preferred:
        try:
            return start(name)
        except DemurError as error:
            warnings.warn(f"{error} Trying the next provider.", RuntimeWarning, stacklevel=4)
    return start(last)


def _warm_up(guard: Guard, self_test: bool) -> None:
    """The first run builds engines and captures graphs; it should not be a real frame."""
    try:
        if self_test:
            run_self_test(guard.card, guard.predict, guard.provider)
        elif guard.provider != "cpu":
            guard.predict(synthetic_image(0, guard.card.preparation))
    except DemurError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise DemurError(
            f"The {guard.provider} provider cannot run this guard ({first_line(error)}). "
            "Use another provider, or export the guard again."
        ) from error
