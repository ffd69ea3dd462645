"""A set of images and their labels, in whatever form it came. Pixels are read on demand."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from demur.images.decoding import ImageLike

OOD_LABEL = "ood"  # of an image of none of the classes, unless a class is called that


@dataclass(frozen=True)
class ImageSet:
    origin: str
    names: Sequence[str]
    read: Callable[[int], ImageLike]
    # A string names a class. An integer counts `class_names`, or else the classifier's outputs.
    labels: Sequence[str | int] | None = None
    class_names: Sequence[str] | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    groups: Sequence[str] = ()  # that the form itself gives, as a video does; "" for none
    has_video: bool = False  # then reading out of order is slow
    notes: Sequence[str] = ()  # of what was left out
    lacking: int = 0  # frames of a random sample that have no label, so that the rest is not one

    def __len__(self) -> int:
        return len(self.names)

    def only(self, rows: Iterable[int], *notes: str) -> "ImageSet":
        kept = list(rows)
        return replace(
            self,
            names=[self.names[row] for row in kept],
            read=lambda row: self.read(kept[row]),
            labels=self.labels and [self.labels[row] for row in kept],
            columns={name: [cells[row] for row in kept] for name, cells in self.columns.items()},
            groups=self.groups and [self.groups[row] for row in kept],
            notes=[*self.notes, *notes],
        )


def named_labels(stored: Sequence[str | int], class_names: Sequence[str] | None) -> list[str | int]:
    """The names of stored labels. One whose name two classes share keeps its number."""
    uses = Counter(class_names or ())
    names: dict[str | int, str] = {
        index: name for index, name in enumerate(class_names or ()) if uses[name] == 1
    }
    return [names.get(label, label) for label in stored]
