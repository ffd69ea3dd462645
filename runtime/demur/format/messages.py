"""ONNX's messages on a device, where the `onnx` package is not installed.

Protobuf keeps fields that it has no schema for, so a schema of the few that we touch is enough.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

FLOAT, INT64 = 1, 7  # of a tensor's elements
# message: field -> (its number in onnx.proto, its message type, "int" or None for bytes, repeated)
_SCHEMA: dict[str, dict[str, tuple[int, str | None, bool]]] = {
    "Entry": {"key": (1, None, False), "value": (2, None, False)},
    "Header": {"metadata": (14, "Entry", True), "opsets": (8, None, True)},
    "Attribute": {
        "name": (1, None, False),
        "integer": (3, "int", False),
        "body": (6, "Graph", False),
        "kind": (20, "int", False),
    },
    "Node": {
        "inputs": (1, None, True),
        "outputs": (2, None, True),
        "operator": (4, None, False),
        "attributes": (5, "Attribute", True),
    },
    "Tensor": {
        "sizes": (1, "int", True),
        "element": (2, "int", False),
        "name": (8, None, False),
        "raw_data": (9, None, False),
    },
    "Value": {"name": (1, None, False)},
    "Graph": {
        "nodes": (1, "Node", True),
        "initializers": (5, "Tensor", True),
        "outputs": (12, "Value", True),
    },
    # Unknown fields are written last, and a guard is known by its first two.
    "Model": {
        "version": (1, "int", False),
        "producer": (2, None, False),
        "graph": (7, "Graph", False),
        "metadata": (14, "Entry", True),
    },
}


@cache
def message_types() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    plain = {None: field.TYPE_BYTES, "int": field.TYPE_INT64}
    file = descriptor_pb2.FileDescriptorProto(name="guard.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, (number, message_type, repeated) in fields.items():
            message.field.add(
                name=field_name,
                number=number,
                type=plain.get(message_type, field.TYPE_MESSAGE),
                type_name=None if message_type in plain else message_type,
                label=field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in _SCHEMA}


def reads(node: Any) -> Iterator[bytes]:
    """The body of an If or a Loop reads tensors that the node itself does not list."""
    yield from node.inputs
    for attribute in node.attributes:
        for inner in attribute.body.nodes:
            yield from reads(inner)
