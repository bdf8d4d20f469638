"""Reads an ONNX file without loading its weights."""
