"""TensorRT, in a process of its own."""

from trtlab.runners.tensorrt.client import TensorRT

__all__ = ["TensorRT"]
