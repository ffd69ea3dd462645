"""What `guard.track()` makes of whole groups, beside their last frames alone."""

from typing import Any

import numpy as np

from demur.field.tracks import Track
from demur.promises.intervals import share
from demur.verdict import Verdict
from demur_calibrate.figures.scored import Scored


def track_figures(clean: Scored) -> dict[str, Any] | None:
    """None unless most images are in groups of several frames of one class."""
    order = np.lexsort((clean.position, clean.group))
    groups = np.split(order, np.flatnonzero(np.diff(clean.group[order])) + 1)
    tracks = [rows for rows in groups if len(rows) > 1 and np.ptp(clean.label[rows]) == 0]
    if 2 * sum(map(len, tracks)) <= len(clean):
        return None
    answers, rejected = clean.predicted.tolist(), clean.rejected.tolist()
    ends: dict[str, list[Verdict]] = {"whole": [], "last_frame": []}
    for rows in tracks:
        frames = [Verdict("", answers[row], 0.0, 0.0, rejected[row], None) for row in rows]
        ends["whole"].append([*map(Track().update, frames)][-1])
        ends["last_frame"].append(frames[-1])
    labels, each = clean.label[[rows[0] for rows in tracks]], np.arange(len(tracks))
    figures: dict[str, Any] = {"count": len(tracks)}
    for name, verdicts in ends.items():
        accepted = np.array([not verdict.rejected for verdict in verdicts])
        wrong = np.array([verdict.index for verdict in verdicts]) != labels
        figures[name] = {
            "accepted": share(accepted, each),
            "error": share(wrong[accepted], each[accepted]),
        }
    return figures
