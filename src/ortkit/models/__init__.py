"""Model files, the arrays that go into a model, and the comparison of what comes out. None of it needs `onnx`."""
