"""Static quantization in flat memory: ortkit calibrates, and ONNX Runtime's quantizer writes the model."""
