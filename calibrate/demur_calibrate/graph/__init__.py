"""ONNX tools that know nothing of classifiers."""
