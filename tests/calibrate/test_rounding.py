import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from demur_calibrate.classifier.precision.converting import to_int8
from demur_calibrate.graph import queries


def alike_channels(seed):
    """Maps whose channels and neighbours move together, as in photographs; one channel is dead."""
    rng = np.random.default_rng(seed)
    maps = rng.uniform(0, 1, (32, 1, 1, 1)) + 0.05 * rng.normal(size=(32, 8, 9, 7))
    maps[:, 0] = 0
    return maps.astype(np.float32)


def convolution(weights, **attributes):
    nodes = [
        helper.make_node("Identity", ["image"], ["maps"], "copy"),
        helper.make_node("Conv", ["maps", "weights"], ["out"], "conv", **attributes),
    ]
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * weights.ndim)]
        for name in ("image", "out")
    ]
    graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(weights, "weights")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def stored_weights(model):
    (node,) = (node for node in model.graph.node if node.op_type == "Conv")
    reader = queries.producers(model.graph)[node.input[1]]
    steps, scales = (queries.constant_value(model.graph, name) for name in reader.input[:2])
    return steps, scales.reshape(-1, *[1] * (steps.ndim - 1))


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("kernel", "groups", "dilation"),
    [((3, 3), 1, 1), ((1, 1), 1, 1), ((2, 3), 2, 1), ((3, 3), 8, 1), ((3, 1), 1, 2)],
)
def test_rounding_errors_cancel_on_other_images(kernel, groups, dilation, symmetric):
    weights = np.random.default_rng(0).normal(size=(32, 8 // groups, *kernel)).astype(np.float32)
    model = convolution(weights, group=groups, dilations=[dilation] * 2)
    steps, scales = stored_weights(to_int8(model, [], np.split(alike_channels(1), 4), symmetric))

    def error(rounded):
        difference = torch.from_numpy(rounded * scales - weights)
        maps = torch.from_numpy(alike_channels(2))
        return torch.conv2d(maps, difference, dilation=dilation, groups=groups).square().mean()

    assert np.abs(steps).max() <= 64
    assert error(steps) < 0.5 * error(np.rint(weights / scales))


def test_other_layers_keep_the_nearest_steps():
    weights = np.random.default_rng(0).normal(size=(4, 8, 3)).astype(np.float32)
    maps = alike_channels(1)[..., 0]
    steps, scales = stored_weights(to_int8(convolution(weights), [], [maps], False))
    assert (steps == np.rint(weights / scales)).all()
