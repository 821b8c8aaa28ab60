"""Finds, by emulation on the CPU, the few nodes of a half-precision graph that have to stay in FP32."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.precision.origins import role_of
from trtlab.diagnose.search.minimize import minimize
from trtlab.errors import InputError
from trtlab.graph import walk
from trtlab.graph.blocks import Blocks
from trtlab.graph.retype import is_half, precision_of, retype
from trtlab.numerics.band import Band
from trtlab.numerics.half_arithmetic import HalfArithmetic
from trtlab.numerics.noise import PRODUCTS
from trtlab.tasks import goals
from trtlab.tasks.harm import harm_of

# Says whether a function from inputs to outputs is good enough.
Test = Callable[[Callable[[Tensors], Tensors]], bool]
# More nodes than this are tried only together with their counterparts in the other blocks.
_TRIED_ALONE = 32


def mixed(graph: ir.Model, number_format: str, wide: Collection[str]) -> ir.Model:
    """Returns a copy of `graph` in that format, but for the nodes named in `wide`, which are in FP32."""
    if precision_of(graph) == "fp32":  # converted in one step, so that the wide nodes keep their FP32 weights
        return retype(graph, number_format, {walk.name_of(node) for node in graph.graph} - set(wide))
    narrow = graph if precision_of(graph) == number_format else retype(graph, number_format)
    return retype(narrow, "fp32", wide)


def with_margin(evidence: Evidence, band: Band | None = None) -> Test:
    """Returns the test that outputs are inside the band, and so far from harm that other inputs should be too.

    The band is the run's own, unless one of another format is given.
    """
    trial = evidence.trial
    band = band or trial.band
    expected = band.expected
    goal = evidence.case.target
    if goal and not goals.is_for_each_sample(goal):
        goal = None

    def is_good(run: Callable[[Tensors], Tensors]) -> bool:
        outputs = run(trial.feeds)
        magnified = {name: outputs[name] for name in expected}
        for name, right in expected.items():
            is_smooth = is_float(right) and name not in band.facts.decided
            if is_smooth and not goal and outputs[name].shape == right.shape:
                magnified[name] = _magnified(outputs[name], right)
        if harm_of(magnified, expected, evidence.chain.reading, goal):
            return False
        return band.judge(outputs).inside

    return is_good


class Widening:
    """Emulates one graph with any of its nodes in FP32.

    Args:
        graph: The model in FP32, or in half precision if that is how it was given.
        number_format: The format of the other nodes.
        test: Says whether an emulated engine is good enough.
    """

    def __init__(self, graph: ir.Model, number_format: str, test: Test) -> None:
        self.graph = graph
        self.format = number_format
        self._test = test

    def suffices(self, wide: Collection[str]) -> bool:
        """Returns whether the test passes with those nodes in FP32."""
        try:
            return self._test(HalfArithmetic(mixed(self.graph, self.format, wide)).run)
        except InputError:  # an index went past the end
            return False

    def narrow_nodes(self) -> list[ir.Node]:
        """Returns the graph's nodes that compute in half precision if none is kept from it."""
        narrow = set()
        for node in mixed(self.graph, self.format, ()).graph:
            reads_half = any(map(is_half, node.predecessors())) and node.op_type not in ("Cast", "Shape", "Size")
            if reads_half or is_half(node):
                narrow.add(node.name)
        return [node for node in self.graph.graph if node.name in narrow and node.op_type != "Constant"]

    def fewest(self, always: Sequence[str] = ()) -> list[str] | None:
        """Returns `always` and as few more nodes as it takes, or None if even FP32 throughout fails the test.

        Matrix products and convolutions are where half precision gains, so they are the last to be added.
        """
        if self.suffices(always):
            return list(always)
        nodes = [node for node in self.narrow_nodes() if node.name not in always]
        cheap = [node for node in nodes if node.op_type not in PRODUCTS]
        costly = [node for node in nodes if node.op_type in PRODUCTS]

        def suffice(groups: Sequence[Sequence[ir.Node]]) -> bool:
            return self.suffices([*always, *(walk.name_of(node) for group in groups for node in group)])

        def needed(groups: list[list[ir.Node]]) -> list[ir.Node]:
            return [node for group in minimize(groups, suffice) for node in group]

        # `minimize` drops the later ones first.
        pool = next((pool for pool in (cheap, cheap + costly) if pool and suffice([pool])), None)
        if pool is None:
            return None
        if len(pool) > _TRIED_ALONE:
            pool = needed(_grouped(pool, role_of))
        counterparts = Blocks(self.graph.graph).counterparts()
        steps = _grouped(pool, lambda node: counterparts[node][0])
        if len(steps) <= _TRIED_ALONE < len(pool):
            pool = needed(steps)
        if len(pool) <= _TRIED_ALONE:
            pool = needed([[node] for node in pool])
        kept = {*always, *map(walk.name_of, pool)}
        return [walk.name_of(node) for node in self.graph.graph if node.name in kept]


def _grouped(nodes: Sequence[ir.Node], key: Callable[[ir.Node], Hashable]) -> list[list[ir.Node]]:
    groups: dict[Hashable, list[ir.Node]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    return list(groups.values())


def _magnified(values: np.ndarray, right: np.ndarray) -> np.ndarray:
    values = cast(values, np.float32)
    with np.errstate(all="ignore"):
        moved = right + np.float32(thresholds.FIX_MARGIN) * (values - right)
    is_number = np.isfinite(right) & (right > thresholds.FILL_VALUE)
    return np.where(is_number, moved, values)
