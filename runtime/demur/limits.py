"""Sizes past which input is refused at once. All lie well above real use."""

MAX_PIXELS = 80_000_000
MAX_CLASSES = 100_000
MAX_CARD_BYTES = 32 * 2**20
MAX_MODEL_BYTES = 2**31 - 1  # what one protobuf message can hold
