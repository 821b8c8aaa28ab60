"""TensorRT, in a process of its own."""

from trtlab.targets.tensorrt.client import TensorRT

__all__ = ["TensorRT"]
