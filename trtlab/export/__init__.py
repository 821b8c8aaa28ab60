"""From a PyTorch model to an ONNX graph. Importing anything here imports torch."""
