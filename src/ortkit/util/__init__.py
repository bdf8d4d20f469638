"""Plumbing that knows nothing of ONNX Runtime."""
