"""Runs one node on the CPU: with ONNX Runtime's kernel or, where it has none, by the operator's specification."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from trtlab.base.background import CORES
from trtlab.base.number_formats import HALVES
from trtlab.base.tensors import widen
from trtlab.cpu import nms_plugins, quantizers
from trtlab.errors import GraphCannotRun, InputError, NoReference, first_line
from trtlab.graph import walk
from trtlab.graph.nms_plugins import is_nms_plugin
from trtlab.graph.quantizers import is_qdq

_HALF_TYPES = [ir.DataType[row.onnx] for row in HALVES]
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
# Threads cost more than they gain on anything lighter.
_THREADED = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "MaxPool", "Resize"}
_THREADED_ELEMENTS = 2**17
_ALWAYS_THREADED_ELEMENTS = 2**21
_LACKS_KERNEL = re.compile(r"(?i)not.?(implemented|supported)|unsupported|only support")


def import_onnxruntime() -> Any:
    """Returns the onnxruntime module. Raises InputError if it is not installed."""
    try:
        import onnxruntime
    except ImportError:
        raise InputError("ONNX Runtime is not installed. Run `pip install onnxruntime`, or onnxruntime-gpu.") from None
    return onnxruntime


class Kernel:
    """Computes one node. FP16 and BF16 are computed in FP32 and not rounded."""

    def __init__(self, node: ir.Node, opsets: dict[str, int]) -> None:
        self.node = node
        self.opsets = tuple(sorted(opsets.items()))
        self.proto = _anonymous(node)
        self.signature = self.proto.SerializeToString()
        # Set once ONNX's own implementation has had to stand in.
        self.fell_back = False
        self.operands = [*node.inputs, *walk.captured(node)]
        self.names = [*self.proto.input, *map(walk.name_of, walk.captured(node))]

    def __call__(self, arguments: list[Any]) -> list[Any]:
        """Returns the node's results, with None for those that it leaves out.

        Args:
            arguments: The values of `operands`: the node's inputs, None where absent, and what its bodies capture.
        """
        feeds = {name: value for name, value in zip(self.names, arguments, strict=True) if name}
        refusal = None
        if (session := self._session_for(feeds)) is not None:
            try:
                return self._aligned(session.run(None, feeds))
            except Exception as error:
                refusal = first_line(str(error).rpartition("Status Message:")[2])
        try:
            results = self.by_specification(arguments)
        except NoReference:
            if refusal is None or _LACKS_KERNEL.search(refusal):
                raise
            raise _cannot_run(self.node, refusal) from None
        self.fell_back = _own_kernel(self.node) is None
        return results

    def by_specification(self, arguments: list[Any]) -> list[Any]:
        """Returns the node's results without ONNX Runtime: from a NumPy kernel here, or from the onnx package.

        Raises:
            NoReference: If neither can compute it.
            InputError: If the operands do not fit one of NVIDIA's operators.
        """
        if own := _own_kernel(self.node):
            try:
                with np.errstate(all="ignore"):
                    return own(self.node, arguments[: len(self.node.inputs)])
            except (ValueError, IndexError) as error:
                raise _cannot_run(self.node, first_line(error)) from None
        from onnx.reference import ReferenceEvaluator

        feeds = {name: value for name, value in zip(self.names, arguments, strict=True) if name}
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                evaluator = ReferenceEvaluator(_model(self.proto, self.opsets, _kinds(feeds, ranks=True)))
                return self._aligned(evaluator.run(None, feeds))
        except Exception:
            operator = f"{self.node.domain}::{self.node.op_type}".lstrip(":")
            raise NoReference(f"Neither ONNX Runtime nor ONNX can compute this {operator} on the CPU.") from None

    def _session_for(self, feeds: dict[str, Any]) -> Any:
        """Returns an ONNX Runtime session that takes these operands, or None."""
        if not all(map(_is_plain, feeds.values())):
            return None
        least = _THREADED_ELEMENTS if self.node.op_type in _THREADED else _ALWAYS_THREADED_ELEMENTS
        threaded = sum(array.size for array in feeds.values()) > least
        # Some operators' shape inference fails when it is told ranks without sizes, and others' without ranks.
        for ranks in (False, True):
            if session := _session(self.signature, self.opsets, _kinds(feeds, ranks), threaded):
                return session
        return None

    def _aligned(self, results: Any) -> list[Any]:
        remaining = iter(results)
        return [widen(next(remaining)) if value.name else None for value in self.node.outputs]


def _own_kernel(node: ir.Node) -> Callable[[ir.Node, list[Any]], list[Any]] | None:
    if is_qdq(node):
        return quantizers.compute
    return nms_plugins.compute if is_nms_plugin(node) else None


def _cannot_run(node: ir.Node, reason: str) -> GraphCannotRun:
    return GraphCannotRun(
        f"The model cannot run on this input: {node.op_type} node {node.name} fails with '{reason}'. "
        "Check the inputs' shapes and values."
    )


def _anonymous(node: ir.Node) -> onnx.NodeProto:
    """Returns the node without its names and in FP32, so that alike nodes share one session."""
    proto = helper.make_node(
        node.op_type,
        ["" if value is None else f"trtlab/in{position}" for position, value in enumerate(node.inputs)],
        [f"trtlab/out{position}" if value.name else "" for position, value in enumerate(node.outputs)],
        domain=node.domain,
    )
    for item in node.attributes.values():
        serialized = ir.serde.serialize_attribute(item)
        if item.name in _TYPE_ATTRIBUTES and serialized.i in _HALF_TYPES:
            serialized.i = onnx.TensorProto.FLOAT
        elif serialized.t.data_type in _HALF_TYPES:
            serialized.t.CopyFrom(onnx.numpy_helper.from_array(widen(item.as_tensor().numpy())))
        proto.attribute.append(serialized)
    return proto


def _is_plain(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.type.__module__ == "numpy" and value.dtype.kind in "fiub"


def _kinds(feeds: dict[str, Any], ranks: bool) -> tuple[Any, ...]:
    """Returns for each operand its name, its type if it is a tensor, and with `ranks` a shape of open sizes."""
    return tuple(
        (name, helper.np_dtype_to_tensor_dtype(value.dtype), (None,) * value.ndim if ranks else None)
        if isinstance(value, np.ndarray)
        else (name, None, None)
        for name, value in feeds.items()
    )


def _model(node: onnx.NodeProto, opsets: tuple[tuple[str, int], ...], kinds: tuple[Any, ...]) -> onnx.ModelProto:
    inputs = [
        helper.make_tensor_value_info(name, dtype, shape) if dtype else onnx.ValueInfoProto(name=name)
        for name, dtype, shape in kinds
    ]
    graph = helper.make_graph([node], "node", inputs, [onnx.ValueInfoProto(name=name) for name in node.output if name])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(*entry) for entry in opsets])


@functools.lru_cache(maxsize=512)
def _session(signature: bytes, opsets: tuple[tuple[str, int], ...], kinds: tuple[Any, ...], threaded: bool) -> Any:
    """Returns an ONNX Runtime session for one node, or None if it has no usable kernel for these types."""
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = min(16, CORES) if threaded else 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        model = _model(onnx.NodeProto.FromString(signature), opsets, kinds)
        session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception:
        return None
    # Its Python interface hands these back as raw bytes.
    narrow = any(re.search(r"float[468]|int[24]\)|bfloat", output.type) for output in session.get_outputs())
    return None if narrow else session
