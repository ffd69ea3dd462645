"""ONNX work: from any classifier to one graph with logits and taps."""
