"""Reads what a script takes from `onnxruntime`, and what that package has."""
