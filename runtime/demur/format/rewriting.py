"""Set a guard's threshold, class offsets and card, at export or on a device with no `onnx`."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from demur.errors import DemurError
from demur.format.card import Card
from demur.format.digest import sealed
from demur.format.guard_file import CARD_KEY, with_threshold
from demur.format.messages import FLOAT, message_types, reads

# Guards from format 2 on hold their offsets under the first name.
_OFFSETS, _OFFSET, _OWN_SCORE = (
    b"demur/classes/" + n for n in (b"constant0", b"Gather0", b"score")
)


def check_target(path: Path) -> None:
    """An earlier guard may be replaced, even a truncated one; a user's own model may not."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(16)  # the producer's name is an ONNX file's second field
        if not start or b"\x05demur" in start:
            return
    if path.exists():
        raise DemurError(f"{path} exists and is not a guard, so it was left alone. Change -o.")


def under_card(content: bytes, card: Card) -> bytes:
    """The same classifier and detector, as a whole guard that does what this card says."""
    model = message_types()["Model"].FromString(with_threshold(content, card.threshold))
    stored = [tensor for tensor in model.graph.initializers if tensor.name == _OFFSETS]
    offsets = card.class_offsets or (0.0,) * len(card.classes)
    if card.class_offsets and not stored:
        stored = [_add_offsets(model.graph, offsets)]
    for tensor in stored:
        tensor.raw_data = struct.pack(f"<{len(offsets)}f", *offsets)
    del model.metadata[:]
    model.metadata.add(key=CARD_KEY.encode(), value=card.to_json().encode())
    return sealed(model.SerializeToString())


def _add_offsets(graph: Any, offsets: Sequence[float]) -> Any:
    """Whatever reads the score moves to the end, behind the two new nodes."""
    node, late, before, after = message_types()["Node"], {b"score"}, [], list[Any]()
    for old in graph.nodes:
        if late.intersection(reads(old)):
            late.update(old.outputs)
            after.append(old)
        else:
            old.outputs[:] = [_OWN_SCORE if name == b"score" else name for name in old.outputs]
            before.append(old)
    gather = node(operator=b"Gather", inputs=[_OFFSETS, b"label"], outputs=[_OFFSET])
    subtract = node(operator=b"Sub", inputs=[_OWN_SCORE, _OFFSET], outputs=[b"score"])
    nodes = [node.FromString(n.SerializeToString()) for n in (*before, gather, subtract, *after)]
    del graph.nodes[:]
    graph.nodes.extend(nodes)
    return graph.initializers.add(name=_OFFSETS, sizes=[len(offsets)], element=FLOAT)
