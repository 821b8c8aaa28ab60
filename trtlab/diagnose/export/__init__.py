"""Causes in the PyTorch model and in its export to ONNX."""
