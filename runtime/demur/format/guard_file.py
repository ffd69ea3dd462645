"""Read a guard file, and adapt it for one session."""

import struct
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from demur.errors import DemurError
from demur.format.card import Card, parse_card
from demur.format.digest import is_intact, is_sealed
from demur.format.messages import message_types, reads
from demur.limits import MAX_MODEL_BYTES

CARD_KEY = "demur"
INPUT = "image"
THRESHOLD = "demur/threshold"
TENSOR = "demur/tensor"  # the classifier's own, normalised input
BOTH_LOOKS = "demur/both/"  # before the name of a tensor that holds images and then their views
VERDICT_OUTPUTS = ["label", "confidence", "score", "reject", "reason", "logits"]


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
        header = message_types()["Header"].FromString(content)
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
    model = message_types()["Model"].FromString(content)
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
    model = message_types()["Model"].FromString(content)
    graph, needed = model.graph, {b"logits"}
    _skip_second_look(graph)
    for position in reversed(range(len(graph.nodes))):
        if needed.intersection(graph.nodes[position].outputs):
            needed.update(reads(graph.nodes[position]))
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
