"""A set of images and their labels, in whatever form it came. Pixels are read on demand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from demur.images.decoding import ImageLike


@dataclass(frozen=True)
class ImageSet:
    origin: str
    names: Sequence[str]
    read: Callable[[int], ImageLike]
    # A string names a class; an integer is the index of one of the classifier's outputs.
    labels: Sequence[str | int] | None = None
    class_names: Sequence[str] | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)
