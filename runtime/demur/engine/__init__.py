"""ONNX Runtime: choosing a provider, opening a session, running it."""
