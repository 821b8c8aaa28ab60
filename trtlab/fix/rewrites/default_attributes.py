"""Spells out the attributes that a node leaves to their defaults, which a parser may have wrong."""

import onnx_ir as ir

from trtlab.fix.rewrites.rewrite import node_rewrite
from trtlab.graph import walk
from trtlab.graph.edit import NodeEdit


def spelled_out(edit: NodeEdit) -> list[ir.Value] | None:
    """Replaces a node by one that states every attribute that its schema has a default for."""
    schema = walk.schema(edit.node, edit.opset)
    missing = {
        name: ir.serde.deserialize_attribute(item.default_value)
        for name, item in (schema.attributes if schema else {}).items()
        if item.default_value.type and name not in edit.node.attributes
    }
    return edit.again(None, **missing) if missing and not any(walk.subgraphs(edit.node)) else None


REWRITES = [node_rewrite("Spell out the default attributes of {op}.", spelled_out)]
