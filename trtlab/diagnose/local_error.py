"""Each node's own error: one build that exposes every tensor, then each node redone on the engine's inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from trtlab.base import limits
from trtlab.base.tensors import Tensors
from trtlab.compare.band import Band
from trtlab.compare.pattern import error_map
from trtlab.diagnose.probe import Prober
from trtlab.errors import InputError, NoReference
from trtlab.graph import cut, walk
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


def survey(prober: Prober, nodes: Sequence[ir.Node], found: Survey, most_builds: int) -> None:
    """Fills `found` as it goes, so that a spent budget loses nothing."""
    segments = list(_segments(prober, nodes))
    if len(segments) > most_builds:
        return
    data = walk.data_dependent(prober.model.graph)
    for segment in segments:
        shown = [value for node in segment for value in walk.writes(node) if value.name in data and _can_expose(value)]
        outcome = prober.run(prober.piece(segment, list(dict.fromkeys([*shown, *cut.ends(segment)]))))
        if outcome.failure:
            continue
        totals = {item.output: item.ratio for item in outcome.judgement.comparisons}
        expected, allowed = outcome.piece.band.expected, outcome.piece.band.allowed()
        for node in segment:
            written = [value for value in walk.writes(node) if value.name in totals]
            if not written or (local := _local_ratio(prober, node, written, outcome.outputs)) is None:
                continue
            first = walk.name_of(written[0])
            found.errors.append(NodeError(walk.name_of(node), node.op_type, local, totals[first]))
            if (plane := error_map(outcome.outputs[first], expected[first], allowed[first])) is not None:
                found.maps[walk.name_of(node)] = plane
            if local > 1:
                found.suspects.append(node)


def _local_ratio(prober: Prober, node: ir.Node, written: list[ir.Value], engine: Tensors) -> float | None:
    names = [walk.name_of(value) for value in cut.boundary([node])]
    missing = [name for name in names if name not in engine]
    given = {**prober.trace.values(missing), **{name: engine[name] for name in names if name in engine}}
    model, feeds = cut.cut(prober.model, [node], written, given)
    try:
        return Band.of(model, feeds, prober.options.numerics).judge(engine).ratio
    except (InputError, NoReference):  # what it inherited is not even valid
        return None


def _can_expose(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.type.dtype.name in _EXPOSABLE


def _segments(prober: Prober, nodes: Sequence[ir.Node]) -> Iterator[list[ir.Node]]:
    segment: list[ir.Node] = []
    size = 0
    for node in nodes:
        if segment and (size + prober.trace.bytes_of(node) > _SEGMENT_BYTES or len(segment) >= _SEGMENT_NODES):
            yield segment
            segment, size = [], 0
        segment.append(node)
        size += prober.trace.bytes_of(node)
    if segment:
        yield segment
