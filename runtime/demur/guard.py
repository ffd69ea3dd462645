"""A loaded guard, which gives verdicts."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from demur.arguments import coerce_arguments
from demur.engine import providers
from demur.engine.cuda import Batch, GpuImages, gpu_of
from demur.engine.running import Engine, start_engine
from demur.engine.settings import SessionSettings
from demur.errors import DemurError, ImageError
from demur.field.keeper import DEFAULT_MEGABYTES, RANDOM_SHARE, Keeper
from demur.field.monitor import DEFAULT_FRAMES, Monitor
from demur.field.tracks import Track
from demur.format.card import Card, OperatingPoint
from demur.format.guard_file import VERDICT_OUTPUTS
from demur.images.decoding import Encoded, ImageLike, is_empty
from demur.images.preparing import Pixels, prepare
from demur.images.regions import crops_of
from demur.promises.promise import Promise
from demur.verdict import Verdict

_BYTES = np.dtype(np.uint8)


class Guard:
    """A loaded guard; `demur.load` makes one. Several threads may share it."""

    def __init__(
        self,
        engine: Engine,
        card: Card,
        settings: SessionSettings,
        point: OperatingPoint,
        reread: Callable[[], bytes],
    ) -> None:
        self._card, self._settings, self._point, self._reread = card, settings, point, reread
        self._prepared_shape = card.preparation.shape if card.input == "uint8" else None
        self._engine, self._process = engine, os.getpid()

    def __repr__(self) -> str:
        what = f"{len(self.classes):,} classes, on {self.provider}"
        return f"<demur.Guard of {what}, that promises {str(self.promise)!r}>"

    @property
    def card(self) -> Card:
        return self._card

    @property
    def classes(self) -> tuple[str, ...]:
        return self._card.classes

    @property
    def provider(self) -> str:
        return providers.short_name(self._engine.provider)

    @property
    def cpu_nodes(self) -> list[str] | None:
        return self._engine.cpu_nodes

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

    def predict_batch(
        self, images: Iterable[ImageLike] | GpuImages, *, bgr: bool = False
    ) -> list[Verdict]:
        """Judge any number of images, of any sizes, `max_batch` at a time.

        Prepared images that lie on the guard's GPU are read there, by DLPack.
        """
        if gpu_of(images) is not None:
            return self._predict_on_gpu(cast(GpuImages, images), bgr)
        if not np.iterable(images) or self._could_be_one_image(images):
            raise ImageError("predict_batch takes several images. Use predict, or pass a list.")
        inputs = (None if is_empty(image) else self._graph_input(image, bgr) for image in images)
        verdicts: list[Verdict] = []
        while batch := list(islice(inputs, self._settings.max_batch)):
            with_pixels = [one for one in batch if one is not None]
            answers = self._answers(np.stack(with_pixels)) if with_pixels else iter(())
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

    def _predict_on_gpu(self, images: GpuImages, bgr: bool) -> list[Verdict]:
        settings, gpu = self._settings, gpu_of(images)
        if self._engine.provider not in providers.NVIDIA or gpu != settings.gpu:
            raise ImageError(
                f"These images are on GPU {gpu}, where this guard does not run. Copy them to the "
                f'host, or load the guard with provider="cuda" or "tensorrt", and gpu={gpu}.'
            )
        if tuple(images.shape[1:]) != settings.input_shape or bgr:
            sides = " x ".join(map(str, settings.input_shape))
            raise ImageError(
                f"Images on a GPU must be prepared already: N x {sides}, in RGB. These are "
                f"{' x '.join(map(str, images.shape))}{', in BGR' if bgr else ''}."
            )
        verdicts: list[Verdict] = []
        while left := images.shape[0] - len(verdicts):
            # Padding would take them through the host, so what fills no batch runs singly.
            size = 1 if self._engine.pads and left < settings.max_batch else settings.max_batch
            verdicts += self._answers(images[len(verdicts) : len(verdicts) + size])
        return verdicts

    def _answers(self, batch: Batch) -> Iterator[Verdict]:
        *answer, logits = self._run(batch)
        yield from map(self._verdict, logits, *(output.tolist() for output in answer))

    def _run(self, batch: Batch) -> list[NDArray[Any]]:
        if self._process != os.getpid():
            self._start_in_this_process()
        return self._engine.run(batch)

    def _start_in_this_process(self) -> None:
        """A fork copies no threads, and no GPU context."""
        if self._engine.provider != providers.CPU:
            raise DemurError(
                f"The {self.provider} provider cannot be used across a fork. "
                "Load the guard in the child process."
            )
        if self._settings.threads != 1:
            content = self._reread()
            self._engine = start_engine(content, VERDICT_OUTPUTS, providers.CPU, self._settings)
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
