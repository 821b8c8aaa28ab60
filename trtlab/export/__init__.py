"""From a PyTorch model to an ONNX graph. Only a PyTorch model's case imports this, since it imports torch."""
