"""How a graph's outputs depend on its choices."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import onnx_ir as ir

from trtlab.graph import walk
from trtlab.graph.nms_plugins import is_nms_plugin
from trtlab.numerics import decisions

LISTS = {"TopK", "NonMaxSuppression", "NonZero"}
_GATHERS = {"Gather", "GatherElements", "GatherND"}
_MOVES = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice"}
_MOVES |= {"Split", "Concat", "Pad", "OneHot", *_GATHERS}
# Each element of the result comes from one element of each operand.
_POINTWISE = _MOVES | {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Neg", "Abs", "Min", "Max", "Clip", "Relu", "Where"}
_POINTWISE |= {"And", "Or", "Xor", "Not", "Exp", "Log", "Sqrt", "Sigmoid", "Tanh", "Floor", "Ceil", "Round", "Sign"}
_POINTWISE |= {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


@dataclass(frozen=True)
class Dependence:
    """The choices behind outputs that list what one node, the `lister`, chose.

    With no lister, each element of the outputs stands alone.
    """

    lister: ir.Node | None
    # From the first choice to the outputs, in order.
    nodes: list[ir.Node]
    # The choices that decide what the lister chooses from, and the ones that only alter what is listed.
    earlier: list[ir.Node]
    beside: list[ir.Node]

    @classmethod
    def of(cls, graph: ir.Graph, choices: Collection[ir.Node], outputs: list[str]) -> Dependence:
        """Returns the dependence of outputs that have the same lister."""
        lister = lister_of(graph, choices, outputs[0])
        needed = walk.ancestors(graph, outputs)
        chosen = walk.downstream(graph, lambda node: node in choices or node is lister)
        feeding = set(walk.ancestors(graph, map(walk.name_of, walk.reads(lister)))) if lister else set()
        others = [node for node in needed if node in choices and node is not lister]
        return cls(
            lister,
            [node for node in needed if any(value.name in chosen for value in node.outputs)],
            [node for node in others if node in feeding],
            [node for node in others if node not in feeding],
        )

    def mixes(self, choice: ir.Node) -> bool:
        """Returns whether an element of the outputs may depend on several elements of a choice that is `beside`."""
        reached = set(walk.writes(choice))
        for node in self.nodes:
            operands = reached & set(walk.reads(node))
            if operands and node.op_type not in ("Shape", "Size"):
                if node.op_type not in _POINTWISE or (len(operands) > 1 and node.op_type != "Concat"):
                    return True
                reached.update(walk.writes(node))
        return choice.op_type in LISTS

    def shows_places(self) -> bool:
        """Returns whether it may matter where in an earlier list a candidate stood, and not only that it was there."""
        lists = [node for node in self.nodes if node.op_type in LISTS and node is not self.lister]
        if not lists or self.lister is None:
            return False
        if self.lister.op_type == "NonZero" or any(self.is_cut(node) for node in lists if node.op_type != "NonZero"):
            return True
        indices = set(walk.writes(self.lister)[-1:])
        for node in self.nodes:
            looks_up = node.op_type in _GATHERS and node.inputs[0] not in indices
            if indices & set(walk.reads(node)) and not looks_up and node.op_type not in ("Shape", "Size"):
                indices.update(walk.writes(node))
        return any(value.is_graph_output() for value in indices)

    def can_reverse(self) -> bool:
        """Returns whether `shows_places` can be put to the test, by reversing the earlier lists."""
        return all(n.op_type != "NonZero" and n not in self.beside for n in self.nodes if n.op_type in LISTS)

    def is_cut(self, lister: ir.Node) -> bool:
        """Returns whether a part may be taken of a node's list before the next list is made, as in `order[:100]`."""
        reached = set(walk.writes(lister))
        for node in self.nodes:
            if reached & set(walk.reads(node)) and node.op_type not in (*LISTS, "Shape", "Size"):
                if node.op_type in ("Slice", "Split") and node.inputs[0] in reached:
                    return True
                reached.update(walk.writes(node))
        return False


def _makes_list(node: ir.Node) -> bool:
    return node.op_type in LISTS or is_nms_plugin(node)


def lister_of(graph: ir.Graph, choices: Collection[ir.Node], output: str) -> ir.Node | None:
    """Returns the last node on the way to the output that makes a list or, failing that, takes the best."""
    nodes = walk.ancestors(graph, [output])
    chosen = walk.downstream(graph, choices.__contains__)
    # NonZero of a mask is no choice itself, but lists what a threshold chose.
    lists = [node for node in nodes if _makes_list(node) and walk.writes(node)[0].name in chosen]
    best = [node for node in nodes if node in choices and node.op_type in decisions.RANKINGS]
    return next(reversed(lists or best), None)
