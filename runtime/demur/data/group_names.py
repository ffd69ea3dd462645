"""The group that `--group` gives each image."""

import re
from collections.abc import Sequence

from demur.data.image_set import ImageSet
from demur.data.kept import is_time_window
from demur.data.text import header_key
from demur.errors import DemurError


def group_names(images: ImageSet, group: str | None, required: bool) -> Sequence[str]:
    """A column's values, or what a pattern's first parentheses match in each name."""
    if group is None:
        return [""] * len(images)
    if header_key(group) in images.columns:
        names = images.columns[header_key(group)]
    else:
        try:
            pattern = re.compile(group)
        except re.error as error:
            raise DemurError(
                f"--group {group!r} is neither a column nor a regular expression ({error}). "
                "For names like track7_frame3.png, give 'track(\\d+)'."
            ) from error
        matches = map(pattern.search, images.names)
        names = [(found[min(pattern.groups, 1)] or "") if found else "" for found in matches]
    if required and "" in names:
        raise DemurError(
            f"--group {group!r} gives no group for {images.names[names.index('')]}. Name a filled "
            f"column ({', '.join(images.columns) or 'there is none'}), or a pattern that matches "
            "every image's path."
        )
    return names


def are_named(images: ImageSet, group: str | None) -> bool:
    """Whether every image's group is known, so that none need be looked for in the pixels.

    A keeper's time windows link their frames, but do not show where one object ends.
    """
    names = images.groups or [""] if group is None else group_names(images, group, required=False)
    if any(map(is_time_window, names)):
        return False
    return group is not None or all(names)
