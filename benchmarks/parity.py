"""A guard's labels beside the torch model's, and its verdicts beside a bare session's."""

from pathlib import Path

import numpy as np
import onnxruntime

import demur
from benchmarks.support.held_out import PHOTO_POOL, held_out_sets
from benchmarks.support.run import parser, print_table
from benchmarks.support.scoring import guard_for
from benchmarks.support.subjects import NAMES, Subject, imagenet_photos, predict


def row(subject: Subject, cache: Path) -> list[object]:
    path = guard_for(subject, cache, "bank")
    guard, session = demur.load(path, "cpu", spin=False), onnxruntime.InferenceSession(path)
    images = held_out_sets(subject, "test", cache)["clean"]["images"]
    # The guard reads photographs from their files, so that its preparation is compared too.
    given = images if subject.name == "resnet20" else imagenet_photos(subject.data)[0][PHOTO_POOL:]
    verdicts = guard.predict_batch(given)
    same_label = predict(subject.model, images) == [verdict.index for verdict in verdicts]
    bare = [session.run(["label", "reject", "score"], {"image": image[None]}) for image in images]
    labels, rejected, scores = np.array(bare)[..., 0].T
    same_verdict = (labels == [v.index for v in verdicts]) & (
        rejected == [v.rejected for v in verdicts]
    )
    difference = np.abs(scores - [verdict.score for verdict in verdicts]).max()
    return [subject.name, len(images), same_label.sum(), same_verdict.sum(), f"{difference:.0e}"]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    arguments = options.parse_args()
    print_table(
        "Parity",
        [
            "Model",
            "Images",
            "Torch's label",
            "A bare session's verdict",
            "Largest score difference",
        ],
        [row(Subject(name, arguments.data), arguments.cache) for name in arguments.models],
    )


if __name__ == "__main__":
    main()
