"""A private copy of the classifier in torch, whose weights can be trained and put in its graph."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from demur.errors import first_line
from demur.format.guard_file import TENSOR
from demur.images.preparing import Pixels
from demur_calibrate.classifier.from_torch import LogitsOf, lower_module
from demur_calibrate.classifier.gradients import (
    NoGradientsError,
    Twin,
    matching_twin,
    with_plain_weights,
)
from demur_calibrate.classifier.loading import Classifier, same_answers
from demur_calibrate.classifier.normalising import normalise
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.graph import editing
from demur_calibrate.graph.builder import PREFIX
from demur_calibrate.graph.running import Session, tensor_types

Weights = dict[str, torch.Tensor]
_BATCH = 64
_WITH_WEIGHTS = {"Conv", "Gemm", "MatMul", "Add", "Mul", "BatchNormalization", "LayerNormalization"}


class Trainable:
    """The classifier as a torch network, with the tensors that training changes.

    Batch norms keep their statistics, and dropout stays off. The tuned graph keeps the tensors
    that `taps` names. Where it cannot be trained, `NoGradientsError` says why.
    """

    def __init__(
        self,
        classifier: Classifier,
        examples: Pixels,
        device: torch.device,
        taps: Sequence[str] = (),
    ) -> None:
        self._classifier, self._examples, self.device = classifier, examples, device
        self.network = _private_twin(classifier, examples, device)
        self.classes = len(classifier.classes)
        self._stored_as: dict[str, tuple[str, bool]] = {}
        if isinstance(self.network.network, LogitsOf):
            candidates: Weights = dict(self.network.named_parameters())
        else:
            tapped = [classifier.module_outputs.get(name, name) for name in taps]
            self._folded = _folded(classifier.graph.model, [*classifier.graph.sites, *tapped])
            tensors = self.network.state_dict(keep_vars=True)
            self._stored_as = _constants_of(tensors, self._folded.graph)
            candidates = {name: tensors[name] for name in self._stored_as}
        self.parameters = self._with_gradients(candidates)
        self.original = self.weights()

    def _with_gradients(self, tensors: Weights) -> Weights:
        tensors = {name: t.requires_grad_() for name, t in tensors.items() if t.is_floating_point()}
        logits = self.network(to_unit(self._examples, self.device))
        if not logits.requires_grad:
            raise NoGradientsError("it has no float weights that can be trained")
        gradients = torch.autograd.grad(logits.sum(), [*tensors.values()], allow_unused=True)
        return {
            name: tensors[name] for name, g in zip(tensors, gradients, strict=True) if g is not None
        }

    def weights(self) -> Weights:
        """A copy of them as they are now."""
        return {name: tensor.detach().cpu().clone() for name, tensor in self.parameters.items()}

    @torch.no_grad()
    def load(self, weights: Weights) -> None:
        for name, tensor in self.parameters.items():
            tensor.copy_(weights[name])

    @torch.no_grad()
    def logits(self, weights: Weights, images: Pixels) -> np.ndarray:
        """The logits, images x classes, under these weights, which stay loaded."""
        self.load(weights)
        found = np.empty((len(images), self.classes), np.float32)
        for start in range(0, len(images), _BATCH):
            batch = to_unit(images[start : start + _BATCH], self.device)
            found[start : start + _BATCH] = self.network(batch).cpu().numpy()
        return found

    def as_classifier(self, weights: Weights) -> Classifier:
        """The classifier with these weights, once its graph gives the same answers as in torch."""
        logits = torch.from_numpy(self.logits(weights, self._examples))
        tensors = self._classifier.tensor.from_pixels(self._examples)
        if isinstance(self.network.network, LogitsOf):
            tuned = self._exported(self.network.network, tensors)
        else:
            tuned = self._written_back(weights, tensors)
        expected = Session(tuned.graph.model, 1)({TENSOR: tensors})["logits"]
        if not same_answers(logits, expected, 0.05):
            raise NoGradientsError("its tuned weights could not be put back in its graph")
        return tuned

    def _exported(self, trained: LogitsOf, tensors: np.ndarray) -> Classifier:
        with torch.no_grad():  # or TorchScript's copies would be steps of a computation
            module = copy.deepcopy(trained).cpu().requires_grad_(False)
        example = np.resize(tensors, (self._classifier.example_batch, *tensors.shape[1:]))
        model, outputs = lower_module(module, torch.from_numpy(example))
        graph = normalise(model, tensors)
        return replace(self._classifier, graph=graph, module=module, module_outputs=outputs)

    def _written_back(self, weights: Weights, tensors: np.ndarray) -> Classifier:
        model, old = editing.copy_of(self._folded), self._classifier.graph
        constants = {tensor.name: tensor for tensor in model.graph.initializer}
        for name, values in weights.items():
            stored, is_transposed = self._stored_as[name]
            array = values.numpy().T if is_transposed else values.numpy()
            constant = constants[stored]
            constant.CopyFrom(numpy_helper.from_array(array.reshape(constant.dims), stored))
        types = tensor_types(model, tensors[: 1 if old.one_at_a_time else 2])
        sites = {name: site for name, site in old.sites.items() if name in types}
        graph = replace(old, model=model, types=types, sites=sites)
        return replace(self._classifier, graph=graph, module=None)


def _private_twin(classifier: Classifier, examples: Pixels, device: torch.device) -> Twin:
    """A twin that shares no tensor with the classifier, and takes a batch of any size.

    It is a copy of the torch module, or else the graph converted to torch. Frozen TorchScript has
    no parameters to train, and a saturated softmax or sigmoid would pass no gradient.
    """
    modules: list[LogitsOf | None] = [None]
    if classifier.module and list(classifier.module.parameters()):
        place = 0 if classifier.graph.ending == "logits" else 1
        modules.insert(place, copy.deepcopy(classifier.module))
    problem = ""
    for module in modules:
        try:
            twin = matching_twin(replace(classifier, module=module), examples, device)
            for count in (1, _BATCH):
                batch = to_unit(np.resize(examples, (count, *examples.shape[1:])), device)
                with torch.no_grad():
                    shape = twin(batch).shape
                if shape != (count, len(classifier.classes)):
                    raise NoGradientsError(f"it gives other outputs for a batch of {count}")
        except Exception as error:  # anything that the user's forward() can raise
            problem = first_line(error)
        else:
            return twin
    raise NoGradientsError(problem)


def _folded(model: onnx.ModelProto, kept: Sequence[str]) -> onnx.ModelProto:
    """The graph with plain weights, as the converter sees it, but with these tensors kept."""
    marked = editing.copy_of(model)
    marked.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(kept))
    folded = with_plain_weights(marked)
    del folded.graph.output[len(model.graph.output) :]
    return folded


def _constants_of(tensors: Weights, graph: onnx.GraphProto) -> dict[str, tuple[str, bool]]:
    """For each weight of a converted graph: the constant that it came from, and whether transposed.

    The converter keeps no names, so they are matched by value. A weight that matches several
    constants, or one that several nodes read, is left out, and so stays as it is.
    """
    readers = Counter(name for node in graph.node for name in node.input)
    of_layers = {n for node in graph.node if node.op_type in _WITH_WEIGHTS for n in node.input}
    statistics = {
        n for node in graph.node if node.op_type == "BatchNormalization" for n in node.input[3:]
    }
    by_value: dict[bytes, list[tuple[str, bool]]] = {}
    for constant in graph.initializer:
        name, values = constant.name, numpy_helper.to_array(constant)
        is_weight = name in of_layers - statistics and not name.startswith(PREFIX)
        if is_weight and readers[name] == 1 and values.size > 1:
            forms = {values.T.tobytes(): True} if values.ndim == 2 else {}
            for content, is_transposed in (forms | {values.tobytes(): False}).items():
                by_value.setdefault(content, []).append((name, is_transposed))
    matches = {
        name: by_value.get(tensor.detach().cpu().numpy().tobytes(), [])
        for name, tensor in tensors.items()
        if "running_" not in name
    }
    return {name: found[0] for name, found in matches.items() if len(found) == 1}
