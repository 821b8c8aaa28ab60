"""The model as a tree of its PyTorch modules, each with the largest error that one of its nodes adds."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from trtlab.result import NodeError, Result

# A smaller model is seen well enough in the graph and the plot.
_FEWEST_NODES = 30
# A module with more parts than this is split into runs.
_MOST_PARTS = 50
# In a larger model only the nodes that are wrong are listed, to keep the page small.
_MOST_LISTED = 5000


@dataclass
class Branch:
    """A module, a run of a module's parts, or a node, which has an `op` and no parts."""

    name: str
    op: str = ""
    parts: list[Branch] = field(default_factory=list)
    count: int = 1
    # The error of the node in it that adds most, or None if no node in it was measured.
    error: NodeError | None = None
    has_culprit: bool = False

    @property
    def is_wrong(self) -> bool:
        """Whether it holds a culprit, or a node whose own error is beyond its band."""
        return self.has_culprit or (self.error is not None and self.error.local > 1)


def module_tree(result: Result) -> list[Branch]:
    """Returns the top branches, in the graph's order. There are none for a small model, or without node errors."""
    nodes = [node for node in result.graph if not node.is_terminal]
    if len(nodes) < _FEWEST_NODES or not result.node_errors:
        return []
    errors = {item.node: item for item in result.node_errors}
    culprits = {culprit.node for culprit in result.culprits}
    leaves = []
    for node in nodes:
        leaf = Branch(node.name, node.op, error=errors.get(node.name), has_culprit=node.name in culprits)
        leaves.append((_ancestry(node.module), leaf))
    return _branches(leaves, lists_all=len(nodes) <= _MOST_LISTED)


def _ancestry(module: str | None) -> list[str]:
    """Returns `a`, `a.b` and `a.b.c` for the module `a.b.c`."""
    return list(itertools.accumulate(module.split("."), "{}.{}".format)) if module else []


def _branches(leaves: list[tuple[list[str], Branch]], lists_all: bool) -> list[Branch]:
    """Groups the leaves by their outermost module."""
    groups: dict[str | int, list[tuple[list[str], Branch]]] = defaultdict(list)
    for index, (path, leaf) in enumerate(leaves):
        groups[path[0] if path else index].append((path[1:], leaf))
    parts = []
    for name, inside in groups.items():
        if isinstance(name, int):
            parts.append(inside[0][1])
        else:
            parts.append(_module(name, _branches(inside, lists_all), lists_all))
    if len(parts) <= _MOST_PARTS:
        return parts
    runs = [parts[start : start + _MOST_PARTS] for start in range(0, len(parts), _MOST_PARTS)]
    return [_module(f"{run[0].name} to {run[-1].name}", run, lists_all) for run in runs]


def _module(name: str, parts: list[Branch], lists_all: bool) -> Branch:
    if len(parts) == 1 and not parts[0].op:  # a module that holds only another needs no level of its own
        return parts[0]
    errors = [part.error for part in parts if part.error]
    return Branch(
        name,
        parts=[part for part in parts if lists_all or not part.op or part.is_wrong],
        count=sum(part.count for part in parts),
        error=max(errors, key=lambda error: error.local, default=None),
        has_culprit=any(part.has_culprit for part in parts),
    )
