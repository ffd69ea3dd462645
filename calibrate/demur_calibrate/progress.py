"""Progress bars with the time left, on standard error."""

import sys
from typing import NoReturn

from tqdm import tqdm


def progress_bar(description: str, total: int, shown: bool = True) -> "tqdm[NoReturn]":
    return tqdm(
        desc=description,
        total=total,
        disable=not (shown and total),
        bar_format="{desc:<22}{percentage:3.0f}%|{bar:24}| {n}/{total} {elapsed}, {remaining} left",
        mininterval=0.2 if sys.stderr.isatty() else 15,  # a log file needs few lines
    )
