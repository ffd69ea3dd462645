"""A guard's six outputs as one, so that a GPU returns them in one copy. The file is not changed."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.format.guard_file import VERDICT_OUTPUTS
from demur.format.messages import FLOAT, INT64, message_types

PACKED = "demur/packed"
_DTYPES = {"label": np.int32, "reject": np.bool_, "reason": np.int32}  # the others are floats
_AN_INTEGER = 2  # an attribute's type


def with_one_output(content: bytes) -> bytes:
    """The guard with only PACKED: float, N x (5 + classes), in the order of VERDICT_OUTPUTS.

    runtime/cpp adds the same nodes.
    """
    model = message_types()["Model"].FromString(content)
    graph, as_column = model.graph, f"{PACKED}/column"
    graph.initializers.add(
        name=as_column.encode(), sizes=[2], element=INT64, raw_data=struct.pack("<2q", -1, 1)
    )

    def add(operator: str, inputs: list[str], output: str, **integers: int) -> str:
        node = graph.nodes.add(operator=operator.encode(), outputs=[output.encode()])
        node.inputs.extend(name.encode() for name in inputs)
        for name, value in integers.items():
            node.attributes.add(name=name.encode(), integer=value, kind=_AN_INTEGER)
        return output

    *scalars, logits = VERDICT_OUTPUTS
    columns = []
    for name in scalars:
        floats = (
            add("Cast", [name], f"{PACKED}/float/{name}", to=FLOAT) if name in _DTYPES else name
        )
        columns.append(add("Reshape", [floats, as_column], f"{PACKED}/{name}"))
    add("Concat", [*columns, logits], PACKED, axis=1)
    del graph.outputs[:]
    graph.outputs.add(name=PACKED.encode())
    return bytes(model.SerializeToString())


def unpacked(rows: NDArray[np.float32]) -> list[NDArray[Any]]:
    """The six outputs again."""
    *scalars, _ = VERDICT_OUTPUTS
    columns: list[NDArray[Any]] = [
        rows[:, at].astype(_DTYPES.get(name, np.float32)) for at, name in enumerate(scalars)
    ]
    return [*columns, rows[:, len(scalars) :]]
