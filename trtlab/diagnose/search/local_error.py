"""Each node's own error: one build that exposes every tensor, then each node redone on the engine's inputs."""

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
    """Each node's error with its map, and the nodes that are wrong by themselves."""

    errors: list[NodeError] = field(default_factory=list)
    maps: Tensors = field(default_factory=dict)
    suspects: list[ir.Node] = field(default_factory=list)


def survey_parts(prober: Prober, nodes: Sequence[ir.Node]) -> list[list[ir.Node]]:
    """Runs of nodes that one build can expose."""
    return list(segments(prober.trace, nodes, _SEGMENT_BYTES, _SEGMENT_NODES))


def survey(prober: Prober, parts: Sequence[Sequence[ir.Node]], found: Survey) -> None:
    """Fills `found` as it goes, so that a spent budget loses nothing."""
    data = walk.data_dependent(prober.model.graph)
    for segment in counted(parts, "measuring each node's own error", len(parts)):
        shown = [value for node in segment for value in walk.writes(node) if exposable(value, data)]
        # The errors so far are only drawn; each node is judged on its own afterwards.
        outcome = prober.run(prober.piece(segment, list(dict.fromkeys([*shown, *cut.ends(segment)]))), slight=math.inf)
        if not outcome.failure:
            measure_nodes(prober, segment, outcome, found)


def measure_nodes(prober: Prober, nodes: Sequence[ir.Node], exposed: Outcome, found: Survey) -> None:
    """Adds to `found` those of `nodes` whose results are among the outputs of `exposed`."""
    totals = {item.output: item.ratio for item in exposed.judgement.comparisons}
    expected, allowed = exposed.piece.band.expected, exposed.piece.band.allowed()

    def measured(node: ir.Node) -> tuple[ir.Node, NodeError, np.ndarray | None] | None:
        first = next((walk.name_of(value) for value in walk.writes(node) if value.name in totals), None)
        if first is None or (alone := redone(prober, node, exposed.outputs)) is None:
            return None
        error = NodeError(walk.name_of(node), node.op_type, alone.judgement.ratio, totals[first])
        return node, error, error_map(exposed.outputs[first], expected[first], allowed[first])

    for node, error, plane in filter(None, side_by_side(measured, nodes, exposed.piece.band.emulation.width)):
        found.errors.append(error)
        if plane is not None:
            found.maps[error.node] = plane
        if error.local > 1:
            found.suspects.append(node)


def redone(prober: Prober, node: ir.Node, engine: Tensors) -> Outcome | None:
    """The engine's result for one node, against that node's band on the engine's own operands."""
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
    """Whether it is among the tensors that depend on the `data`, and of a type that an engine can give."""
    return value.name in data and isinstance(value.type, ir.TensorType) and value.type.dtype.name in _EXPOSABLE


def segments(trace: Trace, nodes: Sequence[ir.Node], most_bytes: int, most_nodes: int) -> Iterator[list[ir.Node]]:
    """Runs of nodes whose results fit in memory together."""
    segment: list[ir.Node] = []
    size = 0
    for node in nodes:
        if segment and (size + trace.bytes_of(node) > most_bytes or len(segment) >= most_nodes):
            yield segment
            segment, size = [], 0
        segment.append(node)
        size += trace.bytes_of(node)
    if segment:
        yield segment
