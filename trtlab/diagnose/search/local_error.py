"""Measures each node's own error: one build exposes every tensor, and the CPU recomputes each node from those."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from trtlab.base import limits
from trtlab.base.background import side_by_side
from trtlab.base.progress import counted
from trtlab.base.tensors import Tensors
from trtlab.cpu.trace import Trace
from trtlab.diagnose.search.probe import Outcome, Piece, Prober
from trtlab.errors import InputError, NoReference
from trtlab.graph import cut, walk
from trtlab.numerics.pattern import error_map
from trtlab.result import NodeError

# Several copies of what is exposed are alive while it is judged.
_SEGMENT_BYTES = limits.KEPT_ACTIVATION_BYTES // 12
_SEGMENT_NODES = 300
_EXPOSABLE = {"FLOAT", "FLOAT16", "BFLOAT16", "INT32", "INT64", "BOOL"}


@dataclass
class Survey:
    """Each node's error and error map, and the nodes that are wrong on their own inputs."""

    errors: list[NodeError] = field(default_factory=list)
    maps: Tensors = field(default_factory=dict)
    suspects: list[ir.Node] = field(default_factory=list)


def survey_segments(prober: Prober, nodes: Sequence[ir.Node]) -> list[list[ir.Node]]:
    """Splits the nodes into segments whose tensors one build can expose."""
    return list(segments(prober.trace, nodes, _SEGMENT_BYTES, _SEGMENT_NODES))


def survey(prober: Prober, parts: Sequence[Sequence[ir.Node]], found: Survey) -> None:
    """Builds each segment with all its tensors as outputs, and adds its nodes' errors to `found`.

    Raises BudgetSpent. What was measured until then stays in `found`.
    """
    data = walk.data_dependent(prober.model.graph)
    for segment in counted(parts, "measuring each node's own error", len(parts)):
        exposed = [value for node in segment for value in walk.writes(node) if exposable(value, data)]
        outputs = list(dict.fromkeys([*exposed, *cut.ends(segment)]))
        # The errors so far are only drawn; each node is judged on its own afterwards.
        outcome = prober.run(prober.piece(segment, outputs), slight=math.inf)
        if not outcome.failure:
            measure_nodes(prober, segment, outcome, found)


def measure_nodes(prober: Prober, nodes: Sequence[ir.Node], exposed: Outcome, found: Survey) -> None:
    """Adds to `found` the error of each node whose result is among the outputs of `exposed`."""
    totals = {item.output: item.ratio for item in exposed.judgement.comparisons}
    expected = exposed.piece.band.expected
    allowed = exposed.piece.band.allowed()

    def measured(node: ir.Node) -> tuple[ir.Node, NodeError, np.ndarray | None] | None:
        first = next((walk.name_of(value) for value in walk.writes(node) if value.name in totals), None)
        if first is None:
            return None
        alone = judge_node(prober, node, exposed.outputs)
        if alone is None:
            return None
        error = NodeError(walk.name_of(node), node.op_type, alone.judgement.ratio, totals[first])
        return node, error, error_map(exposed.outputs[first], expected[first], allowed[first])

    for node, error, plane in filter(None, side_by_side(measured, nodes, exposed.piece.band.emulation.width)):
        found.errors.append(error)
        if plane is not None:
            found.maps[error.node] = plane
        if error.local > 1:
            found.suspects.append(node)


def judge_node(prober: Prober, node: ir.Node, engine: Tensors) -> Outcome | None:
    """Judges the engine's result for one node against the CPU's result from the engine's own inputs to it.

    `engine` has the engine's tensors by name. Returns None if the CPU cannot run the node on those.
    """
    names = [walk.name_of(value) for value in cut.boundary([node])]
    missing = [name for name in names if name not in engine]
    given = {**prober.trace.values(missing), **{name: engine[name] for name in names if name in engine}}
    written = [value for value in walk.writes(node) if value.name in engine]
    piece = Piece(*cut.cut(prober.model, [node], written, given), prober.options)
    outputs = {walk.name_of(value): engine[walk.name_of(value)] for value in written}
    try:
        return Outcome(piece, outputs, piece.band.judge(outputs))
    except (InputError, NoReference):  # what it inherited is not even valid
        return None


def exposable(value: ir.Value, data: Container[str]) -> bool:
    """Returns whether a tensor can be made an engine's output: it is among `data`, and of a type that engines give."""
    return value.name in data and isinstance(value.type, ir.TensorType) and value.type.dtype.name in _EXPOSABLE


def segments(trace: Trace, nodes: Sequence[ir.Node], most_bytes: int, most_nodes: int) -> Iterator[list[ir.Node]]:
    """Yields consecutive nodes in groups of at most `most_nodes`, whose results take at most `most_bytes`."""
    segment: list[ir.Node] = []
    size = 0
    for node in nodes:
        if segment and (size + trace.bytes_of(node) > most_bytes or len(segment) >= most_nodes):
            yield segment
            segment = []
            size = 0
        segment.append(node)
        size += trace.bytes_of(node)
    if segment:
        yield segment
