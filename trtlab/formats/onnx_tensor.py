"""A serialised ONNX TensorProto (.pb), as in the test data that comes with ONNX models."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from trtlab.errors import InputError
from trtlab.formats.loaded import Loaded, Record


def read(path: Path) -> list[Record]:
    """Returns the tensor in a .pb file, with its name if it has one."""
    try:
        proto = onnx.load_tensor(path, format="protobuf")
        if proto.data_location == onnx.TensorProto.EXTERNAL or proto.data_type == onnx.TensorProto.STRING:
            raise ValueError
        return [[Loaded(proto.name or None, onnx.numpy_helper.to_array(proto))]]
    except (DecodeError, ValueError, TypeError, KeyError):
        raise InputError(
            f"{path} is cut short or is not a self-contained ONNX tensor of numbers. Save it with onnx.save_tensor."
        ) from None
