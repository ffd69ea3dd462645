"""Run families through the lowered classifier, and keep their activations on disk in shards.

A shard's name is a hash of all that decides its content. So a run that was stopped, or that changes
only the detector or the rate, finds its shards again, and one that changes anything else cannot.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from demur.files import write_atomically
from demur.format.guard_file import INPUT
from demur.version import __version__
from demur_calibrate.arrays import Features, Indices, joined, npz_arrays, npz_bytes
from demur_calibrate.classifier.lowered import Lowered
from demur_calibrate.data.catalogue import Catalogue, in_parallel
from demur_calibrate.devices import harvesting_session
from demur_calibrate.families.family import Family, given_families
from demur_calibrate.families.noise import change_sizes
from demur_calibrate.figures.outcomes import DATA
from demur_calibrate.progress import progress_bar

CHANGE = "change"  # stored with attacked images: the size of what the attack did
_BATCHES_A_SHARD = 16


def _digest(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(
            hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest()
        )
    return digest.hexdigest()[:24]


def _arrays_in(file: Path) -> Features | None:
    try:
        return npz_arrays(file.read_bytes())
    except Exception:  # it is missing, or fails its checksum, or its header in any of many ways
        return None


class Harvest:
    def __init__(
        self,
        work: Path,
        lowered: Lowered,
        images: Catalogue,
        device: torch.device,
        seed: int,
        progress: bool,
    ) -> None:
        self.images, self._batch, self._progress = images, lowered.batch, progress
        example = np.zeros((1, *images.preparation.shape), np.uint8)
        self._session, self.notes = harvesting_session(
            lowered.model, lowered.session_batch, lowered.precision, example, device
        )
        self.provider = self._session.provider
        data = images.entries(DATA)
        self.folder = work / _digest(
            __version__,
            lowered.model.SerializeToString(),
            self.provider,
            seed,
            self._content(data),
        )

    def _content(self, entries: Indices) -> bytes:
        prints = b"".join(self.images.fingerprints[entry] for entry in entries)
        return prints + self.images.labels[entries].tobytes()

    def _shards(self, family: Family) -> Iterator[tuple[Indices, Path]]:
        size = self._batch * _BATCHES_A_SHARD // (4 if family.attack else 1)
        recipe = _digest(family.name, family.recipe)
        length = len(family.sources)
        edges = {*range(0, length, size), *(stop for stop in family.stops if stop < length), length}
        for start, end in pairwise(sorted(edges)):
            positions = np.arange(start, end)
            used = np.concatenate([family.sources[positions], family.partners[positions]])
            yield positions, self.folder / f"{_digest(recipe, start, self._content(used))}.npz"

    def gather(self, description: str, families: Sequence[Family]) -> None:
        """Compute the shards that are not there yet."""
        self.folder.mkdir(parents=True, exist_ok=True)
        missing = [
            (family, positions, path)
            for family in families
            for positions, path in self._shards(family)
            if "logits" not in (_arrays_in(path) or ())
        ]
        # Families differ in cost; taking turns keeps the estimate of the time left honest.
        missing.sort(key=lambda shard: shard[1][0] / len(shard[0].sources))
        total = sum(len(positions) for _, positions, _ in missing)
        with progress_bar(description, total, self._progress) as bar:
            for family, positions, path in missing:
                batches = []
                for start in range(0, len(positions), self._batch):
                    batches.append(self._compute(family, positions[start : start + self._batch]))
                    bar.update(len(batches[-1]["logits"]))
                write_atomically(path, npz_bytes(joined(batches)))

    def _compute(self, family: Family, positions: Indices) -> Features:
        images = np.stack(list(in_parallel(family.render, positions.tolist())))
        if family.attack is None:
            return self._session({INPUT: images})
        attacked = family.attack(images, positions)
        return {**self._session({INPUT: attacked}), CHANGE: change_sizes(images, attacked)}

    def read(
        self, family: Family, wanted: NDArray[np.bool_] | None = None
    ) -> Iterator[tuple[Indices, Features]]:
        """The wanted positions and their activations, a shard at a time."""
        for positions, path in self._shards(family):
            rows = np.ones(len(positions), bool) if wanted is None else wanted[positions]
            if rows.any():
                features = npz_arrays(path.read_bytes())
                yield positions[rows], {name: values[rows] for name, values in features.items()}

    @cached_property
    def answers(self) -> Indices:
        """The graph's answer to each entry of DATA, and for other entries -2, which is no label."""
        data = given_families(self.images)[DATA]
        self.gather("Classifying", [data])
        answers = np.full(len(self.images.labels), -2)
        for entries, features in self.read(data):
            answers[entries] = features["logits"].argmax(1)
        return answers

    def kept(self, recipe: object, entries: Indices, compute: Callable[[], Features]) -> Features:
        """What `compute` gives, which only this graph, these entries and the recipe decide."""
        path = self.folder / f"{_digest(recipe, self._content(entries))}.npz"
        arrays = _arrays_in(path)
        if arrays is None:
            arrays = compute()
            write_atomically(path, npz_bytes(arrays))
        return arrays

    def run(self, images: NDArray[np.uint8]) -> Features:
        return self._session({INPUT: images})


class Harvests:
    """One for each graph that a calibration runs. With default options, there is only one."""

    def __init__(
        self, work: Path, images: Catalogue, device: torch.device, seed: int, progress: bool
    ) -> None:
        self.images = images
        self._work = work
        self._made: dict[Lowered, Harvest] = {}
        self._make = partial(
            Harvest, work, images=images, device=device, seed=seed, progress=progress
        )

    def of(self, graph: Lowered) -> Harvest:
        if graph not in self._made:
            self._made[graph] = self._make(graph)
        return self._made[graph]

    def discard_others(self) -> None:
        """Shards of another model or other data will not be asked for again."""
        for folder in self._work.iterdir():
            if folder.is_dir() and folder not in [one.folder for one in self._made.values()]:
                shutil.rmtree(folder)
