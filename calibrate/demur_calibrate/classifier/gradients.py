"""A differentiable twin of the classifier, for attacks and fine-tuning. It must match."""

import contextlib
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx2pytorch import ConvertModel
from torch import nn
from torch.fx.experimental.optimization import fuse

from demur.errors import first_line
from demur.format.guard_file import TENSOR
from demur.images.preparing import Pixels
from demur_calibrate.classifier.from_torch import LogitsOf
from demur_calibrate.classifier.loading import Classifier, as_logits, same_answers
from demur_calibrate.classifier.tensors import Victim, to_unit
from demur_calibrate.graph import editing
from demur_calibrate.graph.running import Session


class NoGradientsError(Exception):
    """The message says why the classifier cannot be attacked or trained."""


class Twin(nn.Module):
    """Pixels in 0..1, channels first, to logits."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, classifier: Classifier, converted: bool, singly: bool) -> None:
        super().__init__()
        self._classifier, self._converted, self._singly = classifier, converted, singly
        self.memory_format = torch.contiguous_format
        self.network = converted_graph(classifier.graph.model) if converted else classifier.module
        self.register_buffer("mean", torch.tensor(classifier.tensor.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(classifier.tensor.std).view(-1, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        assert self.network is not None
        form = self._classifier.tensor
        pixels = pixels.flip(1) if form.bgr else pixels
        tensor = (pixels.contiguous(memory_format=self.memory_format) - self.mean) / self.std
        if form.layout == "nhwc":
            tensor = tensor.permute(0, 2, 3, 1)
        tensor = tensor.reshape(-1, *form.shape)
        parts = tensor.split(1) if self._singly else [tensor]
        output = torch.cat([self.network(part) for part in parts])
        return output if self._converted else as_logits(output, self._classifier.graph)


def converted_graph(model: onnx.ModelProto) -> nn.Module:
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        network: nn.Module = ConvertModel(with_plain_weights(model), experimental=True)
    return network.eval().requires_grad_(False)


def with_plain_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """The converter knows a weight only where it is stored as it is used. Exporters also put them
    in Constant nodes, share them through Identity, and compute them from others."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = path = str(Path(scratch, "folded.onnx"))
        content = editing.in_float32(model).SerializeToString()
        # That fusion can make a Gemm which adds a computed tensor, and the converter takes none.
        onnxruntime.InferenceSession(
            content, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
        )
        folded = onnx.load(path)
    editing.replace_all(folded.opset_import, model.opset_import)
    for node in folded.graph.node:  # it refuses this attribute even where it says "no"
        kept = [one for one in node.attribute if (one.name, one.i) != ("training_mode", 0)]
        editing.replace_all(node.attribute, kept)
    return folded


def differentiable_twin(classifier: Classifier, images: Pixels, device: torch.device) -> Twin:
    """The matching twin, made as quick as it can be for attacks."""
    twin = matching_twin(classifier, images, device)
    with torch.no_grad():
        expected = twin(pixels := to_unit(images, device)).cpu().numpy()
    _fold_batch_norms(twin, pixels, expected)
    return twin


def matching_twin(classifier: Classifier, images: Pixels, device: torch.device) -> Twin:
    """The torch model where there is one, else the graph converted back to torch."""
    tensors = classifier.tensor.from_pixels(images)
    expected = Session(classifier.graph.model, 1)({TENSOR: tensors})["logits"]
    ways = [(False, False)] if classifier.module else []
    ways += [(True, True)] if classifier.graph.one_at_a_time else [(True, False), (True, True)]
    problem = ""
    for converted, singly in ways:
        try:
            twin = Twin(classifier, converted, singly).to(device)
            pixels = to_unit(images, device).requires_grad_()
            logits = twin(pixels)
            [gradient] = torch.autograd.grad((logits[:, 0] - logits[:, 1]).sum(), pixels)
        except Exception as error:  # the converter fails in many ways on what it lacks
            problem = f"its graph cannot be differentiated: {first_line(error)}"
            continue
        if not same_answers(logits, expected, 0.05):
            problem = "its graph, converted to torch, gives other answers than ONNX Runtime"
        elif not (gradient.isfinite().all() and gradient.any()):
            problem = "its gradients are zero or not finite"
        else:
            _prefer_channels_last(twin, pixels)
            return twin
    raise NoGradientsError(problem)


def _fold_batch_norms(twin: Twin, example: torch.Tensor, expected: np.ndarray) -> None:
    """It saves a sixth of each step, where torch can trace the network."""
    original = twin.network
    if not isinstance(original, LogitsOf):
        return
    with contextlib.suppress(Exception), warnings.catch_warnings():  # tracing runs the user's code
        warnings.simplefilter("ignore")
        twin.network = LogitsOf(fuse(original.network)).requires_grad_(False)
        if same_answers(twin(example), expected, 0.05) and _differentiates(twin, example):
            return
    twin.network = original


def _prefer_channels_last(twin: Twin, example: torch.Tensor) -> None:
    """A CPU convolves faster in that layout, but a network that calls view() may refuse it."""
    if not example.is_cuda:
        twin.memory_format = torch.channels_last
        if not _differentiates(twin, example):
            twin.memory_format = torch.contiguous_format


def _differentiates(victim: Victim, example: torch.Tensor) -> bool:
    pixels = example.detach().clone().requires_grad_()
    try:
        torch.autograd.grad(victim(pixels).sum(), pixels)
    except RuntimeError:
        return False
    return True


def fast_on_this_cpu(twin: Twin, example: torch.Tensor) -> Victim:
    """The twin in bfloat16 where the processor has it: twice as fast, and good enough for the
    direction of a step, though not for finding a decision boundary."""
    if example.is_cuda or not torch.cpu.get_capabilities().get("avx512_bf16"):
        return twin

    def in_bfloat16(pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            logits: torch.Tensor = twin(pixels)
        return logits.float()

    # Some layers have no bfloat16 kernel.
    return in_bfloat16 if _differentiates(in_bfloat16, example) else twin
