"""Makes a model of some of another model's nodes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from trtlab.base.tensors import Tensors, cast
from trtlab.graph import walk


def boundary(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """Returns the tensors that `nodes` read from the rest of the graph, other than weights."""
    own = {value for node in nodes for value in node.outputs}
    read = (value for node in nodes for value in walk.reads(node))
    return list(dict.fromkeys(value for value in read if value not in own and not value.is_initializer()))


def ends(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """Returns the fewest outputs that keep all of `nodes` alive. Exposing more could undo a fusion."""
    read = {value for node in nodes for value in walk.reads(node)}
    found = []
    for node in nodes:
        written = walk.writes(node)
        used = [value for value in written if value.is_graph_output() or (value.uses() and value not in read)]
        if used or read.intersection(written):
            found += used
        else:  # nothing reads the node at all
            found += written[:1]
    return found


def cut(
    model: ir.Model,
    nodes: Sequence[ir.Node],
    outputs: Sequence[ir.Value],
    values: Tensors,
    frozen: Collection[str] = (),
    shapes: Mapping[str, Sequence[int | str]] | None = None,
) -> tuple[ir.Model, Tensors]:
    """Returns a model of some of `model`'s nodes, and its feeds.

    Args:
        model: The whole model.
        nodes: The nodes to keep, in order.
        outputs: The new model's outputs.
        values: A value for each tensor of the nodes' `boundary`.
        frozen: Those of the values that become weights and not inputs.
        shapes: Shapes to declare for inputs, where they are not those of the values.
    """
    entering = boundary(nodes)
    weights = dict.fromkeys(value for node in nodes for value in walk.reads(node) if value.is_initializer())
    graph = ir.GraphView(entering, outputs, nodes=nodes, initializers=list(weights), name="cut").clone()
    graph.opset_imports.update(model.opset_imports)
    for node in graph.all_nodes():
        for value in node.outputs:
            value.shape = None
    feeds: Tensors = {}
    for value in list(graph.inputs):
        name = walk.name_of(value)
        if not isinstance(values[name], np.ndarray):  # a sequence keeps its declared type
            feeds[name] = values[name]
            continue
        array = values[name] if value.dtype is None else cast(values[name], value.dtype.numpy())
        value.type = ir.TensorType(ir.DataType.from_numpy(array.dtype))
        value.shape = ir.Shape((shapes or {}).get(name, array.shape))
        if name in frozen:
            graph.inputs.remove(value)
            value.const_value = ir.tensor(array, name=name)
            graph.register_initializer(value)
        else:
            feeds[name] = array
    return ir.Model(graph, ir_version=model.ir_version), feeds


def with_outputs(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """Returns a copy of the model that also gives the named tensors."""
    copy = model.clone()
    values = walk.values_by_name(copy.graph)
    copy.graph.outputs.extend(values[name] for name in dict.fromkeys(names) if not values[name].is_graph_output())
    return copy


def with_static_inputs(model: ir.Model, feeds: Tensors) -> ir.Model:
    """Returns a copy of the model whose inputs have the shapes of `feeds`."""
    copy = model.clone()
    for value in copy.graph.inputs:
        value.shape = ir.Shape(feeds[walk.name_of(value)].shape)
    return copy


def declare_outputs(model: ir.Model, outputs: Tensors) -> None:
    """Gives the model's outputs, in place, the type and rank that onnx.checker and other tools insist on."""
    dynamic = any(spec.is_dynamic for spec in walk.input_specs(model))
    for value in model.graph.outputs:
        array = outputs[walk.name_of(value)]
        value.type = value.type or ir.TensorType(ir.DataType.from_numpy(array.dtype))
        value.shape = ir.Shape([None] * array.ndim if dynamic else array.shape)
