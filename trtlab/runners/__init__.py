"""Things that run a model: PyTorch, ONNX Runtime, and TensorRT in a process of its own."""
