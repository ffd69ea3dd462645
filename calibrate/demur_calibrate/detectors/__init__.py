"""Detectors: signals and a head, frozen as an ONNX graph from taps to verdict."""
