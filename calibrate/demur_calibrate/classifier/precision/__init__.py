"""The classifier in float16 or INT8."""
