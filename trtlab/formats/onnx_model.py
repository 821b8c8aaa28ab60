"""ONNX model files, with their external data."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from trtlab.base import limits
from trtlab.errors import InputError, first_line
from trtlab.formats.loaded import check_file, check_size

# Protobuf cannot hold 2 GiB; weights move to a second file well before that.
_INLINE_BYTES = limits.GIB
_FEW_BYTES = 16 * limits.MIB


def read_model(path: Path) -> ir.Model:
    """Returns the model in a file, with external weights mapped into memory. Raises InputError if it is broken."""
    model = _parse(path)
    try:
        _hold_as_arrays(model)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} has a broken weight ({first_line(error, 120)}). Export or copy it again.") from None
    return model


def external_files(path: Path) -> list[Path]:
    """Returns the files beside the model that hold its weights."""
    return sorted({Path(tensor.path) for tensor in _tensors(_parse(path)) if isinstance(tensor, ir.ExternalTensor)})


def write_model(model: ir.Model, path: Path) -> None:
    """Writes `path`, and for a large model `path`.data beside it."""
    if sum(tensor.nbytes for tensor in _tensors(model)) > _INLINE_BYTES:
        # A clone, because saving swaps the weights out for a while, and another thread may be reading them.
        ir.save(model.clone(), path, format="protobuf", external_data=f"{path.name}.data", size_threshold_bytes=1024)
    else:
        ir.save(model, path, format="protobuf")


def write_for_runtime(model: ir.Model, path: Path) -> None:
    """Writes the model without the copies of its weights that `write_model` makes.

    The file is a series of messages, which only protobuf's own parsers merge.
    """
    sizes = (value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value is not None)
    if sum(sizes) < _FEW_BYTES or sum(tensor.nbytes for tensor in _tensors(model)) > _INLINE_BYTES:
        write_model(model, path)
        return
    bare = model.clone()
    bare.graph.initializers.clear()
    with path.open("wb") as file:
        file.write(ir.to_proto(bare).SerializeToString())
        for name, value in model.graph.initializers.items():  # messages that follow each other are merged
            assert value.const_value is not None
            part = onnx.ModelProto()
            tensor = part.graph.initializer.add()
            ir.serde.serialize_tensor_into(tensor, value.const_value)
            tensor.name = name
            file.write(part.SerializeToString())


def _parse(path: Path) -> ir.Model:
    check_file(path, limit=None)
    try:
        model = ir.load(path.absolute(), format="protobuf")
    except (DecodeError, ir.serde.SerdeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is cut short or is not an ONNX model ({first_line(error, 120)}). Export or copy it again."
        ) from None
    if not model.graph.outputs or not model.opset_imports:
        raise InputError(f"{path} has no outputs or no opset, so it is cut short or not ONNX. Export or copy it again.")
    if len(model.graph) > limits.GRAPH_NODES:
        raise InputError(f"{path} has more than {limits.GRAPH_NODES:,} nodes. Export a part of the model.")
    for tensor in _tensors(model):
        _check_tensor(tensor, path)
    return model


def _hold_as_arrays(model: ir.Model) -> None:
    """Turns the model's tensors into arrays, in place. onnx-ir would copy or open each anew at every read."""
    files = functools.cache(lambda path: np.asarray(np.memmap(path, np.uint8, "r")))

    def mapped(tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        start = tensor.offset or 0
        data = files(tensor.path)[start : start + tensor.nbytes]
        if tensor.dtype.bitwidth < 8:
            return ir.PackedTensor(data, tensor.dtype, shape=tensor.shape, name=tensor.name)
        array = np.require(data.view(tensor.dtype.numpy()), requirements="A").reshape(tensor.shape.numpy())
        return ir.Tensor(array, tensor.dtype, name=tensor.name)

    def held(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor):
            return mapped(tensor)
        is_plain = tensor.dtype != ir.DataType.STRING and tensor.dtype.bitwidth >= 8
        return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name) if is_plain else tensor

    for value in _weights(model):
        if value.const_value is not None:
            value.const_value = held(value.const_value)
    for node, item in list(_tensor_attributes(model)):
        node.attributes[item.name] = ir.AttrTensor(item.name, held(item.value))


def _weights(model: ir.Model) -> Iterator[ir.Value]:
    return (value for graph in model.graphs() for value in graph.initializers.values())


def _tensor_attributes(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Attr]]:
    for holder in (model.graph, *(function.graph for function in model.functions.values())):
        for node in holder.all_nodes():
            for item in node.attributes.values():
                if not item.is_ref() and item.type == ir.AttributeType.TENSOR:
                    yield node, item


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    yield from (value.const_value for value in _weights(model) if value.const_value is not None)
    yield from (item.as_tensor() for _, item in _tensor_attributes(model))


def _check_tensor(tensor: ir.TensorProtocol, path: Path) -> None:
    if not isinstance(tensor, ir.ExternalTensor):
        if tensor.dtype != ir.DataType.STRING:
            check_size(f"A weight in {path}", tensor.nbytes)
        return
    folder = path.absolute().parent
    data = folder / tensor.location
    # A model hub's cache links the model and its data into one shared folder.
    if not any(data.resolve().is_relative_to(home) for home in (folder.resolve(), path.resolve().parent)):
        raise InputError(
            f"{path} takes weights from {tensor.location}, outside its folder. Save them beside the model."
        )
    if not data.is_file():
        raise InputError(f"{path} keeps its weights in {tensor.location}, which is missing. Copy it beside the model.")
    check_file(data, limit=None)
    if data.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise InputError(f"{data} is shorter than {path} says. Copy it again.")
