"""Finds the nodes at which half precision begins to fail, and tells the same node of repeated blocks once."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.precision.kinds import kind_of
from trtlab.graph import provenance, walk
from trtlab.graph.blocks import Blocks
from trtlab.numerics.noise import EXACT
from trtlab.numerics.number_range import Excursion
from trtlab.result import Culprit

_NUMBER = re.compile(r"\d+")
# Their results are as good or as bad as their operands.
_MOVING = EXACT | {"Cast"}


@dataclass(frozen=True)
class Origin:
    """Nodes of the user's graph that fail in the same way, in the order of the graph."""

    nodes: list[ir.Node]
    kind: str | None
    # Where the range is left: at these nodes first, and then in what follows from them.
    excursions: Sequence[Excursion] = ()

    @functools.cached_property
    def blocks(self) -> set[tuple[str, int]]:
        """The blocks that its nodes are in, each as its stack and its number."""
        places = map(Blocks(self.nodes[0].graph or ()).place_of, self.nodes)
        return {place.block for place in places if place}

    @property
    def repeats(self) -> str | None:
        """Where else it happens, as in "in blocks 2 to 7". None for a single node."""
        if len(self.nodes) == 1:
            return None
        if len(self.blocks) < 2:
            return f"at {len(self.nodes)} such nodes"
        if len({stack for stack, _ in self.blocks}) > 1:  # an encoder's and a decoder's, say
            return f"in {len(self.blocks)} blocks"
        numbers = sorted(number for _, number in self.blocks)
        if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
            return f"in blocks {numbers[0]} to {numbers[-1]}"
        return f"in blocks {', '.join(map(str, numbers[:-1]))} and {numbers[-1]}"

    @property
    def words(self) -> str:
        """A phrase with no name of the user's, as in "Pow (squares in a norm) in blocks 2 to 7"."""
        kind = f"({self.kind})" if self.kind else None
        return " ".join(filter(None, [self.nodes[0].op_type, kind, self.repeats]))

    def culprit(self, evidence: Evidence, cause: str) -> Culprit:
        """Returns its first node as a result holds it."""
        pattern = self.excursions[0].words if self.excursions else None
        return evidence.culprit(self.nodes[0], cause=cause, pattern=pattern, kind=self.kind, repeats=self.repeats)


def role_of(node: ir.Node) -> tuple[str, str]:
    """Returns a key that one operator shares in all modules whose paths differ only in their numbers."""
    return node.op_type, _NUMBER.sub("#", provenance.module_of(node) or "")


def origins_of_range(graph: ir.Model, found: Sequence[Excursion]) -> list[Origin]:
    """Returns the origins among `found`, which were seen in a half-precision copy of `graph`."""
    own = {node.name: node for node in graph.graph.all_nodes()}
    data = walk.data_dependent(graph.graph)
    # By role, loss and kind: each node of the copy, with the user's node that it stands for.
    groups: dict[tuple[tuple[str, str], str, str | None], dict[ir.Node, ir.Node]] = {}
    for item in [item for item in found if not item.origins]:
        node = _own_node(item.node, own)
        if node is None:
            continue
        kind = kind_of(node, data, item)
        key = (_likeness(node, kind), item.loss, kind)
        groups.setdefault(key, {})[item.node] = node
    origins = []
    for (_, _, kind), members in groups.items():
        excursions = [item for item in found if (item.origins or {item.node}) <= members.keys()]
        origins.append(Origin(list(dict.fromkeys(members.values())), kind, excursions))
    return origins


def origins_of_digits(graph: ir.Model, names: Iterable[str]) -> list[Origin]:
    """Returns the first node that computes anything in each stretch of the named nodes, which need FP32."""
    wide = set(names)
    data = walk.data_dependent(graph.graph)
    continuing: set[ir.Node] = set()
    groups: dict[tuple[tuple[str, str], str | None], list[ir.Node]] = {}
    nodes = [node for node in graph.graph if node.name in wide]
    for node in nodes:
        if any(earlier in continuing for earlier in node.predecessors()):
            continuing.add(node)
        elif node.op_type not in _MOVING or node is nodes[-1]:
            continuing.add(node)
            kind = kind_of(node, data)
            groups.setdefault((_likeness(node, kind), kind), []).append(node)
    return [Origin(members, kind) for (_, kind), members in groups.items()]


def _likeness(node: ir.Node, kind: str | None) -> tuple[str, str]:
    """Nodes of a known kind are alike whatever their modules are called, as a block's two norms are."""
    return (node.op_type, "") if kind else role_of(node)


def _own_node(node: ir.Node, own: dict[str | None, ir.Node]) -> ir.Node | None:
    """Returns the user's node of that name or, for a Cast that the conversion added, the node that reads it."""
    if node.name in own:
        return own[node.name]
    return next(filter(None, (_own_node(reader, own) for reader in node.successors())), None)
