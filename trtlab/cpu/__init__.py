"""Runs an ONNX graph node by node on the CPU, which gives the reference."""
