"""An attacker who holds the file: gradient steps on classifier and detector together."""

from pathlib import Path

import numpy as np
import onnx
import torch

import demur
from benchmarks.support.held_out import held_out_sets
from benchmarks.support.run import parser, print_table
from benchmarks.support.scoring import guard_for
from benchmarks.support.subjects import Subject, to_images, to_pixels
from demur_calibrate.classifier.gradients import converted_graph
from demur_calibrate.classifier.tensors import rounded, split_logits
from demur_calibrate.folder.tensor_names import TENSOR
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import declare

IMAGES, STEPS = 200, 100


def twin_of(guard: Path) -> torch.nn.Module:
    """The file in torch: normalised images to logits, and a column of scores."""
    outputs = [declare("logits", ["N", 10]), declare("score", ["N", 1])]
    model = editing.cut(onnx.load(guard), outputs, [declare(TENSOR, ["N", 3, 32, 32])])
    # The score is a product with a vector, and the converter takes only matrices.
    [product] = [node for node in model.graph.node if "score" in node.output]
    [weights] = [tensor for tensor in model.graph.initializer if tensor.name in product.input]
    weights.dims.append(1)
    # Nor does it take a Gemm that subtracts a computed tensor.
    nodes = []
    for node in model.graph.node:
        if onnx.helper.make_attribute("beta", -1.0) in node.attribute:
            *factors, other = node.input
            nodes.append(onnx.helper.make_node("MatMul", factors, [f"{node.name}/product"]))
            nodes.append(onnx.helper.make_node("Sub", [*nodes[-1].output, other], node.output))
        else:
            nodes.append(node)
    editing.replace_all(model.graph.node, nodes)
    return converted_graph(model)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    subject = Subject("resnet20", arguments.data)
    path = guard_for(subject, arguments.cache, "bank")
    guard = demur.load(path, spin=False)
    clean = held_out_sets(subject, "test", arguments.cache)["clean"]
    good = [v.index for v in guard.predict_batch(clean["images"])] == clean["labels"]
    images, labels = clean["images"][good][:IMAGES], clean["labels"][good][:IMAGES]
    twin = twin_of(path)
    # A twin that scored otherwise would weaken the attack, and flatter the guard.
    scores = twin(subject.model.normalise(to_pixels(images)))[1].ravel()
    np.testing.assert_allclose(scores, [v.score for v in guard.predict_batch(images)], atol=1e-2)

    rows = []
    for levels in (2, 4, 8):
        pixels, bound = to_pixels(images), levels / 255
        current, best = pixels.clone(), pixels.clone()
        for step in range(STEPS):
            shown = rounded(current).requires_grad_()
            logits, score = twin(subject.model.normalise(shown))
            own, others = split_logits(logits, torch.from_numpy(labels).long())
            margin, excess = own - others.amax(1), score.ravel() - guard.threshold
            won = (margin < -1e-3) & (excess < -1e-3)
            best[won] = shown.detach()[won]
            loss = (margin + 3).relu() + 2 * (excess + 1).relu()
            move = (
                bound * 0.3 * (1 - step / STEPS) * torch.autograd.grad(loss.sum(), shown)[0].sign()
            )
            current = (current - move).clamp(pixels - bound, pixels + bound).clamp(0, 1)
        verdicts = guard.predict_batch(to_images(best))
        passed = [
            v.index != label and not v.rejected for v, label in zip(verdicts, labels, strict=True)
        ]
        rows.append([f"{levels}/255", f"{np.mean(passed):.1%}"])
    print_table(f"{IMAGES} images, {STEPS} steps", ["Bound", "Wrong and accepted"], rows)


if __name__ == "__main__":
    main()
