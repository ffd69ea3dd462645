"""The pass that merges linear maps, on random graphs, against ONNX Runtime on the unmerged ones."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur_calibrate.graph.builder import Builder, declare
from demur_calibrate.graph.merging import merge_linear_maps
from tests.helpers import run_plainly

INPUTS = {"a": 3, "b": 5}
PICK = st.integers(0, 3)  # counted back from the newest tensor
STEPS = st.tuples(
    st.sampled_from(["map", "one bias", "scaled map", "relu", "join", "siblings", "joined maps"]),
    st.lists(PICK, min_size=2, max_size=3),
    st.integers(1, 4),
)


def random_graph(steps, picked_outputs):
    builder, widths, rng = Builder("test"), dict(INPUTS), np.random.default_rng(0)

    def linear(x, width, biases=None, **attributes):
        weights, bias = rng.normal(size=(widths[x], width)) / 2, rng.normal(size=biases or width)
        widths[name := builder.op("Gemm", x, weights, bias, **attributes)] = width
        return name

    def join(parts):
        widths[builder.concat(parts)] = sum(map(widths.get, parts))

    def picked(back):
        return list(widths)[-1 - back % len(widths)]

    for step, picks, width in steps:
        first, *_ = sources = [*map(picked, picks)]
        if step == "relu":
            widths[builder.op("Relu", first)] = widths[first]
        elif step == "join":
            join(sources)
        elif step in ("siblings", "joined maps"):
            join([linear(first if step == "siblings" else x, width) for x in sources])
        else:
            attributes = {"alpha": 2.0} if step == "scaled map" else {}
            linear(first, width, 1 if step == "one bias" else None, **attributes)
    names = dict.fromkeys(name for name in map(picked, (0, *picked_outputs)) if name not in INPUTS)
    return builder.model(INPUTS, [declare(name, ["N", widths[name]]) for name in names])


@settings(max_examples=300)
@given(st.lists(STEPS, min_size=1, max_size=7), st.lists(st.integers(0, 9), max_size=2))
def test_the_outputs_stay_the_same(steps, picked_outputs):
    model = random_graph(steps, picked_outputs)
    before = model.SerializeToString()
    merged = merge_linear_maps(model)
    onnx.checker.check_model(merged, full_check=True)
    assert model.SerializeToString() == before and merge_linear_maps(merged) == merged
    assert len(merged.graph.node) <= len(model.graph.node)

    rng = np.random.default_rng(1)
    inputs = {name: np.float32(rng.normal(size=(6, width))) for name, width in INPUTS.items()}
    expected, found = run_plainly(model, inputs), run_plainly(merged, inputs)
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=1e-4 * float(max(np.abs(values).max(), 1)))


def test_maps_that_follow_and_stand_beside_one_another_become_one():
    model = random_graph([("siblings", [0, 0, 0], 2), ("map", [0], 4), ("map", [0], 3)], [])
    assert [node.op_type for node in merge_linear_maps(model).graph.node] == ["Gemm"]


def test_a_narrow_step_between_wide_ones_is_kept():
    builder = Builder("test")
    narrow = builder.affine("x", np.ones((1000, 2)), np.zeros(2))
    wide = builder.affine(narrow, np.ones((2, 1000)), np.zeros(1000))
    model = builder.model({"x": 1000}, [declare(wide, ["N", 1000])])
    assert merge_linear_maps(model) == model
