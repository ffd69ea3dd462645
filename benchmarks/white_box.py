"""An attacker who holds the file: gradient steps on classifier and detector together."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch

import demur
from benchmarks.support.guards import guard_for
from benchmarks.support.pixels import to_images, to_pixels
from benchmarks.support.run import Run, parser, processor
from benchmarks.support.subjects import Subject
from demur.format.guard_file import TENSOR
from demur.promises.threshold import rankable
from demur_calibrate.classifier.gradients import converted_graph
from demur_calibrate.classifier.tensors import rounded, split_logits
from demur_calibrate.graph import editing, queries
from demur_calibrate.graph.builder import declare

IMAGES, STEPS = 200, 100


def twin_of(guard: Path) -> Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]:
    """The file in torch, from its tensor to logits and the detector's own scores."""
    model = onnx.load(guard)
    made_by, score = queries.producers(model.graph), "score"
    while made_by[score].op_type in ("Reshape", "Where"):  # past the checks for NaN and dead frames
        score = next(name for name in reversed(made_by[score].input) if name in made_by)
    outputs = [declare(name, ["N", name]) for name in ("logits", score)]
    return converted_graph(editing.cut(model, outputs, [declare(TENSOR, ["N", 3, 32, 32])]))


def main(argv: Sequence[str] | None = None) -> None:
    run = Run.of(__name__, parser(__doc__).parse_args(argv))
    subject, count, steps = Subject.named("resnet20", run), run.size(IMAGES, 8), run.size(STEPS, 3)
    path = guard_for(subject, run.cache)
    guard = demur.load(path, spin=False)
    clean = subject.labelled_images(subject.parts["test"].labelled)
    answers = guard.predict_batch(clean["images"])
    good = [v.index if np.isfinite(rankable(np.array(v.score))) else -1 for v in answers] == clean[
        "labels"
    ]
    images, labels = clean["images"][good][:count], clean["labels"][good][:count]
    twin = twin_of(path)
    # A twin that scored otherwise would weaken the attack, and flatter the guard.
    scores = twin(subject.model.normalise(to_pixels(images)))[1].ravel()
    np.testing.assert_allclose(scores, [v.score for v in guard.predict_batch(images)], atol=1e-2)

    rows = []
    for levels in (2, 4, 8):
        pixels, bound = to_pixels(images), levels / 255
        current, best = pixels.clone(), pixels.clone()
        for step in range(steps):
            shown = rounded(current).requires_grad_()
            logits, score = twin(subject.model.normalise(shown))
            own, others = split_logits(logits, torch.from_numpy(labels).long())
            margin, excess = own - others.amax(1), score.ravel() - guard.threshold
            won = (margin < -1e-3) & (excess < -1e-3)
            best[won] = shown.detach()[won]
            loss = (margin + 3).relu() + 2 * (excess + 1).relu()
            move = (
                bound * 0.3 * (1 - step / steps) * torch.autograd.grad(loss.sum(), shown)[0].sign()
            )
            current = (current - move).clamp(pixels - bound, pixels + bound).clamp(0, 1)
        verdicts = guard.predict_batch(to_images(best))
        passed = [
            v.index != label and not v.rejected for v, label in zip(verdicts, labels, strict=True)
        ]
        rows.append([f"{levels}/255", f"{np.mean(passed):.1%}", processor()])
    run.report("white-box", ["Bound", "Wrong and accepted", "Processor"], rows)


if __name__ == "__main__":
    main()
