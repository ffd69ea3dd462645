"""Read and adapt a guard file on a device, where the `onnx` package is not installed.

Protobuf keeps fields that it has no schema for, so a schema of the few that we touch is enough.
"""

import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from demur.errors import DemurError
from demur.format.card import Card, parse_card
from demur.format.digest import is_intact, is_sealed
from demur.limits import MAX_MODEL_BYTES

CARD_KEY = "demur"
INPUT = "image"
THRESHOLD = "demur/threshold"
TENSOR = "demur/tensor"  # the classifier's own, normalised input
BOTH_LOOKS = "demur/both/"  # before the name of a tensor that holds images and then their views
VERDICT_OUTPUTS = ["label", "confidence", "score", "reject", "reason", "logits"]

# message: field -> (its number in onnx.proto, its message type or None for bytes, repeated)
_SCHEMA: dict[str, dict[str, tuple[int, str | None, bool]]] = {
    "Entry": {"key": (1, None, False), "value": (2, None, False)},
    "Header": {"metadata": (14, "Entry", True), "opsets": (8, None, True)},
    "Attribute": {"body": (6, "Graph", False)},
    "Node": {
        "inputs": (1, None, True),
        "outputs": (2, None, True),
        "operator": (4, None, False),
        "attributes": (5, "Attribute", True),
    },
    "Tensor": {"name": (8, None, False), "raw_data": (9, None, False)},
    "Value": {"name": (1, None, False)},
    "Graph": {
        "nodes": (1, "Node", True),
        "initializers": (5, "Tensor", True),
        "outputs": (12, "Value", True),
    },
    "Model": {"graph": (7, "Graph", False)},
}


@cache
def _message_types() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="guard.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for field_name, (number, message_type, repeated) in fields.items():
            message.field.add(
                name=field_name,
                number=number,
                type=field.TYPE_MESSAGE if message_type else field.TYPE_BYTES,
                type_name=message_type,
                label=field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in _SCHEMA}


def read_guard(path: Path) -> tuple[bytes, Card]:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise DemurError(f"{path} is over 2 GiB, which no guard is. Check the path.")
        content = path.read_bytes()
    except OSError as error:
        raise DemurError(
            f"Cannot read {path}: {error.strerror}. Give the file that `demur export` wrote."
        ) from error
    damaged = DemurError(
        f"{path} is damaged, or another tool has changed it: it does not match its checksum. "
        "Copy the guard again."
    )
    if is_sealed(content) and not is_intact(content):
        raise damaged
    try:
        header = _message_types()["Header"].FromString(content)
    except DecodeError:
        header = None
    if header is None or not header.opsets:
        raise DemurError(f"{path} is truncated, or not an ONNX file. Copy the guard again.")
    for entry in header.metadata:
        if entry.key == CARD_KEY.encode():
            card = parse_card(entry.value)
            if card.format > 1 and not is_sealed(content):
                raise damaged
            return content, card
    raise DemurError(
        f"{path} is a plain ONNX model, not a guard. "
        "Make one from it with `demur calibrate`, then `demur export`."
    )


def with_threshold(content: bytes, threshold: float) -> bytes:
    """The same guard at another threshold, so that `reject` and `reason` follow it."""
    model = _message_types()["Model"].FromString(content)
    for tensor in model.graph.initializers:
        if tensor.name == THRESHOLD.encode() and len(tensor.raw_data) == 4:
            tensor.raw_data = struct.pack("<f", threshold)
            return bytes(model.SerializeToString())
    raise DemurError(
        "Another tool has rewritten this guard, so its threshold cannot be changed. "
        "Give `demur export` the rate instead."
    )


def bare_classifier(content: bytes) -> bytes:
    """The guard without its taps and detector: image in, logits out, in one look."""
    model = _message_types()["Model"].FromString(content)
    graph, needed = model.graph, {b"logits"}
    _skip_second_look(graph)
    for position in reversed(range(len(graph.nodes))):
        if needed.intersection(graph.nodes[position].outputs):
            needed.update(_reads(graph.nodes[position]))
        else:
            del graph.nodes[position]
    for named in (graph.initializers, graph.outputs):
        for position in reversed(range(len(named))):
            if named[position].name not in needed:
                del named[position]
    return bytes(model.SerializeToString())


def _skip_second_look(graph: Any) -> None:
    """The nodes that join and part the looks pass the first one on unchanged."""
    makers = {node.outputs[0]: node for node in graph.nodes}
    both = {name: (BOTH_LOOKS + name).encode() for name in (TENSOR, "logits")}
    if both[TENSOR] in makers:
        for output, source in ((both[TENSOR], TENSOR.encode()), (b"logits", both["logits"])):
            node = makers[output]
            node.operator, node.inputs[:] = b"Identity", [source]
            del node.attributes[:]


def _reads(node: Any) -> Iterator[bytes]:
    """The body of an If or a Loop reads tensors that the node itself does not list."""
    yield from node.inputs
    for attribute in node.attributes:
        for inner in attribute.body.nodes:
            yield from _reads(inner)
