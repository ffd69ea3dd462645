"""Lower a torch classifier to ONNX, keeping its dropout sites and its modules' names."""

import ast
import contextlib
import inspect
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import onnx
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from demur.errors import DemurError, first_line
from demur_calibrate.classifier.dropout import SITE_DOMAIN
from demur_calibrate.graph.builder import OPSET

# function -> whether it drops whole channels
_DROPOUTS: dict[Any, bool] = {
    functional.dropout: False,
    functional.dropout2d: True,
    torch.dropout: False,
    torch.ops.aten.dropout.default: False,
    torch.ops.aten.dropout_.default: False,
    torch.ops.aten.feature_dropout.default: True,
    torch.ops.aten.feature_dropout_.default: True,
}


class _Exportable(TorchFunctionMode):
    """Turns off every dropout, functional ones too. The exporter would delete them without trace,
    so while exporting each leaves a marker node.

    It also answers the question that torchvision's `normalize` asks of a tensor, whether any
    deviation is zero, on which an export cannot branch. A real run has answered it before. Only
    the caller tells it from a question about the image, which must never be frozen into the graph.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.any and torch.onnx.is_in_onnx_export():
            caller = inspect.stack(0)[1]
            module = caller.frame.f_globals.get("__name__", "")
            if caller.function == "normalize" and module.startswith("torchvision."):
                return False
        if func not in _DROPOUTS:
            return func(*args, **kwargs)
        x, rate = args[0], float(args[1] if len(args) > 1 else kwargs["p"])
        if not rate or not torch.onnx.is_in_onnx_export():
            return x
        marker: dict[str, Any] = {"rate": rate, "channels": int(_DROPOUTS[func])}
        return torch.onnx.ops.symbolic(
            f"{SITE_DOMAIN}::DropoutSite", (x,), marker, dtype=x.dtype, shape=x.shape, version=1
        )


class LogitsOf(nn.Module):
    """A network with its dropout off, and its output reduced to one tensor."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.training = False

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        if isinstance(self.network, torch.jit.ScriptModule):
            return _class_scores(self.network(image))
        with _Exportable():
            return _class_scores(self.network(image))


def _class_scores(output: Any) -> torch.Tensor:
    if hasattr(output, "logits"):
        output = output.logits
    elif isinstance(output, Mapping):
        named = [output[key] for key in ("logits", "logit", "out", "output") if key in output]
        if named or len(output) == 1:
            output = (named or list(output.values()))[0]
    elif isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, torch.Tensor):
        keys = f" with keys {', '.join(map(str, output))}" if isinstance(output, Mapping) else ""
        raise DemurError(
            f"The model returns a {type(output).__name__}{keys}, not class scores: is it an object "
            "detector? demur guards classifiers that return logits, alone, first in a tuple, or "
            "under the name `logits`."
        )
    return output


def lower_module(
    network: LogitsOf, example: torch.Tensor
) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The graph, and the name in it of each module's output."""
    try:
        with torch.no_grad():
            network(example)
    except DemurError:
        raise
    except Exception as error:  # anything that the user's forward() can raise
        raise DemurError(
            f"The model fails on images of shape {tuple(example.shape)} ({first_line(error)}). "
            "It must take one batch of images: check --size, and give --mean one value for a grey "
            "model or three for a colour one."
        ) from error
    if isinstance(network.network, torch.jit.ScriptModule):
        return _lower_script(network.network, example), {}
    try:
        with _quiet():
            batch = ({0: torch.export.Dim.AUTO},)
            exported = torch.onnx.export(
                network, (example,), dynamic_shapes=batch, opset_version=18, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        raise DemurError(
            f"torch cannot export this model to ONNX ({first_line(error.__cause__ or error)}). "
            "Remove data-dependent control flow from forward(), or give demur an ONNX file."
        ) from error
    assert exported is not None
    model = exported.model_proto
    return model, _module_outputs(model.graph)


def _lower_script(network: torch.jit.ScriptModule, example: torch.Tensor) -> onnx.ModelProto:
    """Only torch's older exporter reads TorchScript."""
    content: Any = io.BytesIO()
    try:
        with _quiet():
            torch.onnx.export(
                network,
                (example,),
                content,
                input_names=["input"],
                output_names=["logits"],
                dynamic_axes={"input": {0: "batch"}},
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:  # the exporter raises whatever its C++ does
        raise DemurError(
            f"torch cannot export this TorchScript to ONNX ({first_line(error)}). "
            "Give the model as file.py:factory with --weights, or as an ONNX file."
        ) from error
    return onnx.load_from_string(content.getvalue())


def _module_outputs(graph: onnx.GraphProto) -> dict[str, str]:
    outputs = {}
    for node in graph.node:
        for entry in node.metadata_props:
            if entry.key == "pkg.torch.onnx.name_scopes":
                for scope in ast.literal_eval(entry.value):
                    if scope.startswith("network."):
                        outputs[scope.removeprefix("network.")] = node.output[0]
    return outputs


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings are about its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
