"""One way to turn some nodes into an equal graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtlab.graph.edit import Builder, Rewrite, rewrite
from trtlab.tensors import Shapes

# The older opsets lack operators and operand forms that the rules are written with.
_OLDEST_OPSET = 11


@dataclass(frozen=True)
class Recipe:
    # Has {op} for the operator's name.
    words: str
    # From a model, its guilty nodes and the shapes that are fixed; None where it does not apply.
    apply: Callable[[ir.Model, Collection[str], Shapes], ir.Model | None]
    # The operators it is written for; none for a general move.
    ops: tuple[str, ...] = ()
    pytorch: str | None = None


def node_recipe(words: str, rule: Rewrite, ops: tuple[str, ...] = (), pytorch: str | None = None) -> Recipe:
    def guarded(builder: Builder) -> Sequence[ir.Value] | None:
        suits = not ops or (builder.node.op_type in ops and builder.opset >= _OLDEST_OPSET)
        return rule(builder) if suits and not builder.node.domain else None

    return Recipe(words, lambda model, names, shapes: rewrite(model, names, guarded, shapes), ops, pytorch)
