"""From a video and a tracker's boxes to one decision for each object.

    python examples/tracks.py guard.onnx drive.mp4 boxes.csv

The CSV has the columns frame (from 0), track, left, top, right and bottom.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import demur

EDGES = ("left", "top", "right", "bottom")


def main(guard_path: str, video: str, table: str) -> None:
    boxes: dict[int, dict[str, list[float]]] = defaultdict(dict)
    with Path(table).open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            boxes[int(row["frame"])][row["track"]] = [float(row[edge]) for edge in EDGES]
    last_frame = {name: number for number in sorted(boxes) for name in boxes[number]}

    guard = demur.load(guard_path)
    tracks = defaultdict(guard.track)
    for frame in demur.read_video(video):
        here = boxes.get(frame.number, {})
        verdicts = guard.predict_regions(frame.pixels, list(here.values()))
        for name, verdict in zip(here, verdicts, strict=True):
            answer = tracks[name].update(verdict)
            if frame.number == last_frame[name]:
                decision = "not trusted" if answer.rejected else answer.label
                print(f"{frame.time:.2f} s  track {name}: {decision}")
                del tracks[name]


if __name__ == "__main__":
    main(*sys.argv[1:])
