"""A guard's labels beside the torch model's, and its verdicts beside a bare session's."""

from collections.abc import Sequence

import numpy as np
import onnxruntime

import demur
from benchmarks.support.cache import Cache
from benchmarks.support.guards import guard_for
from benchmarks.support.pixels import predict
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.subjects import NAMES, Subject


def row(subject: Subject, cache: Cache) -> list[object]:
    path = guard_for(subject, cache)
    guard, session = demur.load(path, "cpu", spin=False), onnxruntime.InferenceSession(path)
    rows = subject.parts["test"].labelled
    images = subject.labelled_images(rows)["images"]
    # The guard reads photographs from their files, so that its preparation is compared too.
    given = subject.photos()[0][rows] if subject.class_list else images
    verdicts = guard.predict_batch(given)
    same_label = predict(subject.model, images) == [verdict.index for verdict in verdicts]
    bare = [session.run(["label", "reject", "score"], {"image": image[None]}) for image in images]
    labels, rejected, scores = np.array(bare)[..., 0].T
    same_verdict = (labels == [v.index for v in verdicts]) & (
        rejected == [v.rejected for v in verdicts]
    )
    difference = np.abs(scores - [verdict.score for verdict in verdicts]).max()
    counts = (f"{same.sum():,} of {len(images):,}" for same in (same_label, same_verdict))
    return [subject.title, *counts, f"{difference:.0e}", processor()]


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    header = [
        "Model",
        "Labels equal to torch's",
        "Verdicts equal in a bare session",
        "Largest difference in score",
        "Processor",
    ]
    for name in arguments.models:
        run.report("parity", header, [row(Subject.named(name, run), run.cache)])


if __name__ == "__main__":
    main()
