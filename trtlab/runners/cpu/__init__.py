"""Runners that need no GPU: the node-by-node reference, and ONNX Runtime as users run it."""
