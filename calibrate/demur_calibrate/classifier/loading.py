"""The user's classifier, loaded: its graph, its input and the names of its classes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch

from demur.data.image_set import OOD_LABEL, ImageSet
from demur.errors import DemurError
from demur.format.card import TensorInput
from demur.format.guard_file import TENSOR
from demur.images.preparing import Preparation
from demur.self_test import synthetic_image
from demur_calibrate.classifier.class_lists import ClassList, read_class_list
from demur_calibrate.classifier.from_torch import LogitsOf, lower_module
from demur_calibrate.classifier.input_form import settle_input
from demur_calibrate.classifier.normalising import LEAST_PROBABILITY, Normalised, normalise
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.table import ModelLike, load_model
from demur_calibrate.graph.running import Session, close
from demur_calibrate.options import InputOptions, PathLike

ClassNames = PathLike | Sequence[str] | None  # a file of them, or the names


@dataclass(frozen=True)
class Classifier:
    graph: Normalised
    module: LogitsOf | None  # None for a model that exists only as ONNX
    module_outputs: dict[str, str]
    preparation: Preparation
    tensor: TensorInput
    classes: list[str]
    aliases: dict[str, int]
    input_is_proven: bool  # a hub's own weights, behind its own preprocessing
    example_batch: int  # of the input that a torch module is exported on


def load_classifier(
    model: ModelLike,
    data: ImageSet,
    options: InputOptions,
    weights: PathLike | None = None,
    classes: ClassNames = None,
) -> Classifier:
    source = load_model(model, None if weights is None else Path(weights))
    preparation, tensor = settle_input(source, data, options)
    examples = tensor.from_pixels(np.stack([synthetic_image(n, preparation) for n in range(3)]))
    # torch.export freezes a batch size of 1, so its example holds two images.
    batch = (source.input_shape or [None])[0] or 2
    module = None
    module_outputs: dict[str, str] = {}
    if isinstance(source.network, onnx.ModelProto):
        graph = normalise(source.network, examples)
    else:
        module = LogitsOf(source.network).requires_grad_(False)
        example = torch.from_numpy(np.resize(examples, (batch, *tensor.shape)))
        lowered, module_outputs = lower_module(module, example)
        graph = normalise(lowered, examples)
        _check_lowering(module, graph, example)
    names = _class_names(source, data, classes, graph.types["logits"].shape[1])
    changed = weights or options.mean or options.std or options.bgr is not None
    proven, aliases = bool(source.preprocessing) and not changed, source.aliases | names.aliases
    return Classifier(
        graph, module, module_outputs, preparation, tensor, names.names, aliases, proven, batch
    )


def as_logits(output: torch.Tensor, graph: Normalised) -> torch.Tensor:
    """A torch model's output as the graph's logits, up to a constant for each image."""
    output = output.reshape(len(output), -1).float()
    if output.shape[1] == 1:
        margin = torch.logit(output, 1e-7) if graph.ending == "probabilities" else output
        return torch.cat([torch.zeros_like(margin), margin], 1)
    return output.clamp_min(LEAST_PROBABILITY).log() if graph.ending == "probabilities" else output


def same_answers(logits: torch.Tensor, expected: np.ndarray, tolerance: float) -> bool:
    softmax = torch.from_numpy(expected).softmax(1).numpy()
    return close(logits.detach().cpu().softmax(1).numpy(), softmax, tolerance)


def _check_lowering(module: LogitsOf, graph: Normalised, example: torch.Tensor) -> None:
    expected = Session(graph.model, 1)({TENSOR: example.numpy()})["logits"]
    with torch.no_grad():
        output = module(example)
    logits = as_logits(output, graph)
    # Several sigmoid outputs are not a softmax, though they rank the classes alike.
    several_sigmoids = graph.ending == "probabilities" and logits.shape[1] > 1
    if not same_answers(logits, expected, 0.02) and not (
        several_sigmoids
        and close(output.numpy(), torch.from_numpy(expected).sigmoid().numpy(), 0.02)
    ):
        raise DemurError(
            "The model's ONNX export does not give the torch model's answers. "
            "Remove randomness and state from forward(), or give demur an ONNX file."
        )


def _class_names(source: SourceModel, data: ImageSet, given: ClassNames, count: int) -> ClassList:
    if isinstance(given, str | os.PathLike):
        return read_class_list(Path(given), count)
    if given:
        if len(given) != count:
            raise DemurError(
                f"`classes` has {len(given)} names, but the model has {count} outputs. "
                "Give one for each, in order."
            )
        return ClassList(list(given))
    for names in (source.classes, data.class_names):
        if names and len(names) == count:
            return ClassList(list(names))
    named = [x for x in data.labels or [] if isinstance(x, str) and not x[:1].isdigit()]
    named = [name for name in named if name.casefold() != OOD_LABEL]
    if named:
        raise DemurError(
            f"The model does not name its {count} classes, so the label {named[0]!r} means nothing "
            "to it. Give --classes: a text file with one name a line, in the order of its outputs."
            " If that is no class, give as DATA the folder that holds the class folders."
        )
    return ClassList([str(index) for index in range(count)])
