"""One way to turn some nodes into an equal graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtlab.base.tensors import Shapes
from trtlab.graph.edit import NodeEdit, Rule, replace_nodes

# The older opsets lack operators and operand forms that the rules are written with.
_OLDEST_OPSET = 11


@dataclass(frozen=True)
class Rewrite:
    """A rewrite, with the sentence that tells the user of it."""

    # {op} stands for the operator's name.
    words: str
    # From a model, its culprits and the shapes that are fixed; None where it does not apply.
    apply: Callable[[ir.Model, Collection[str], Shapes], ir.Model | None]
    # The operators that it is written for. Empty if it may suit any.
    ops: tuple[str, ...] = ()
    # The same change in the user's PyTorch code.
    pytorch: str | None = None


def node_rewrite(words: str, rule: Rule, ops: tuple[str, ...] = (), pytorch: str | None = None) -> Rewrite:
    """Returns a rewrite that applies `rule` to each culprit that is one of `ops`, or to any if there are none."""

    def guarded(edit: NodeEdit) -> Sequence[ir.Value] | None:
        suits = not ops or (edit.node.op_type in ops and edit.opset >= _OLDEST_OPSET)
        return rule(edit) if suits and not edit.node.domain else None

    return Rewrite(words, lambda model, names, shapes: replace_nodes(model, names, guarded, shapes), ops, pytorch)
