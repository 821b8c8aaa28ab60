"""Things that run an ONNX graph."""
