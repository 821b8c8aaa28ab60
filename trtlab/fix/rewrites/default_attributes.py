"""Spells out the attributes that a node leaves to their defaults, which a parser may have wrong."""

import onnx
import onnx_ir as ir

from trtlab.fix.recipe import node_recipe
from trtlab.graph import walk
from trtlab.graph.edit import Builder

ORDER = 10


def spelled_out(builder: Builder) -> list[ir.Value] | None:
    schema = walk.schema(builder.node, builder.opset)
    missing = {
        name: ir.serde.deserialize_attribute(
            onnx.helper.make_attribute(name, onnx.helper.get_attribute_value(item.default_value))
        )
        for name, item in (schema.attributes if schema else {}).items()
        if item.default_value.type and name not in builder.node.attributes
    }
    return builder.again(None, **missing) if missing and not any(walk.subgraphs(builder.node)) else None


RECIPES = [node_recipe("Spell out the default attributes of {op}.", spelled_out)]
