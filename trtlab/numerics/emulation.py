"""Runs a graph on one input as the reference does, and as a rounding engine might."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Iterator, Set
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base import cache, limits
from trtlab.base.background import CORES
from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Tensors, digest_of
from trtlab.cpu.interpreter import Compute, Hook, Interpreter
from trtlab.cpu.kernels import import_onnxruntime
from trtlab.errors import InputError
from trtlab.formats.onnx_digest import cache_key_parts
from trtlab.graph import nms_plugins, quantizers, walk
from trtlab.graph.retype import precision_of, retype
from trtlab.numerics import decisions
from trtlab.numerics.noise import COMPOUND, PRODUCTS, Arithmetic, Noise

# Where nodes read and write less than this on average, threads only wait for each other.
_BUSY_BYTES = 2**19
# A run whose nodes read and write more than this in all is too slow to be made on the off chance.
_HEAVY_BYTES = 2**28
# The draws of a slower run are kept on disk.
_SLOW_SECONDS = 0.5
# These may take exactly equal scores in any order.
_ANY_ORDER = ("TopK", "NonMaxSuppression", *nms_plugins.OPERATORS)


class Facts:
    """What a band needs to know of a model's outputs."""

    dtypes: dict[str, str | None]
    precision = "fp32"
    has_products = True
    # The engine's weights are rounded copies of the reference's.
    converted = False
    # It has Q/DQ nodes, which make a whole step of the least rounding.
    quantizes = False
    # Outputs that depend on a choice; of those, the ones that list chosen rows, and that sum over choices.
    decided: Set[str] = frozenset()
    listed: Set[str] = frozenset()
    blended: Set[str] = frozenset()


class Emulation(Protocol):
    """What a band is made from: a model's right outputs for one input, and runs of it under rounding."""

    @property
    def expected(self) -> Tensors:
        """The outputs, and the scores that enter each decision."""

    @property
    def facts(self) -> Facts:
        """What is known of the model's outputs, for any input."""

    @property
    def width(self) -> int:
        """How many draws are best made at once."""

    @property
    def is_heavy(self) -> bool:
        """Whether a draw is so slow that the band starts with a single one."""

    @property
    def key(self) -> str | None:
        """The key under which the draws are cached, or None if they are not worth keeping."""

    @property
    def baseline(self) -> Tensors | None:
        """What the draws' errors are measured from, if not from `expected`. Outputs are then judged as a whole."""

    def draw(self, arithmetic: Arithmetic, index: int) -> Tensors:
        """Returns the tensors of `expected` under one draw of rounding, with every choice as the reference made it."""

    def alternatives(self, arithmetic: Arithmetic, play: Tensors) -> Iterator[tuple[Tensors, bool]]:
        """Yields the outputs under other choices that scores moved by `play` could lead to.

        Each comes with whether one run could give it as a whole, and not only each of its elements.
        """


class GraphFacts(Facts):
    """What emulation needs to know of a graph, worked out once for all inputs.

    `reference` is the model that `model` was converted from, where it was.
    """

    def __init__(self, model: ir.Model, reference: ir.Model | None = None) -> None:
        graph = model.graph
        self.emulations = itertools.count()
        self.engine = Interpreter(model)
        self.reference = self.engine if reference is None or reference is model else Interpreter(reference)
        self.converted = self.reference is not self.engine
        random = walk.downstream(graph, walk.is_random)
        self.random = [name for name in self.engine.output_names if name in random]
        self.dtypes = {spec.name: spec.dtype for spec in walk.output_specs(model) if spec.name not in random}
        self.precision = precision_of(model)
        self.has_products = any(node.op_type in PRODUCTS for node in graph.all_nodes())
        varying = walk.data_dependent(graph)
        self.folded = set(walk.values_by_name(graph)) - varying
        live = walk.ancestors(graph, self.dtypes)
        self.decisions = [
            node for node in filter(decisions.is_decision, live) if varying.intersection(decisions.score_names(node))
        ]
        self.choices = set(self.decisions)
        self.quantizes = any(node.outputs[0].name in varying for node in filter(quantizers.is_quantize, live))
        self.decided = walk.downstream(graph, self.choices.__contains__)
        self.listed = walk.downstream(graph, lambda node: node.op_type in decisions.SELECTIONS) & self.decided
        self.blended = walk.downstream(graph, self._sums_choices)
        factors = [walk.name_of(value) for node in graph if node.op_type in PRODUCTS for value in walk.reads(node)]
        self.last_sigmoids = {node for node in graph if node.op_type == "Sigmoid"} - set(walk.ancestors(graph, factors))

    def _sums_choices(self, node: ir.Node) -> bool:
        sums = node.op_type in COMPOUND or node.op_type in PRODUCTS
        return sums and any(value.name in self.decided for value in walk.reads(node))

    @classmethod
    def of(cls, model: ir.Model, numerics: Numerics, reference: ir.Model | None = None) -> GraphFacts:
        """Returns the facts for an engine with those numerics.

        A weakly typed builder may narrow any layer, so the graph is then emulated with all of them narrow.
        """
        if numerics.narrows_by_flag:
            return cls(retype(model, numerics.format), reference or model)
        return cls(model, reference)


class GraphEmulation:
    """Emulates a graph on one input. A `fault` hook wraps each node in every run, to emulate a faulty engine."""

    baseline: Tensors | None = None

    def __init__(self, facts: GraphFacts, feeds: Tensors, fault: Hook | None = None) -> None:
        self.facts = facts
        self.feeds = feeds
        self._fault = fault
        self._outputs = list(facts.dtypes)
        self._scores = [name for node in facts.decisions for name in decisions.score_names(node)]
        self._choices: dict[ir.Node, list[Any]] = {}
        self._node_bytes: list[int] = []
        # A data set's draws would push all else out of the cache.
        self._is_first = next(facts.emulations) == 0
        self._seconds = 0.0

    @functools.cached_property
    def expected(self) -> Tensors:
        """The outputs, and the scores that enter each decision."""
        # By name, since converting a model's precision keeps its nodes' names but not its tensors'.
        deciding = {node.name: node for node in self.facts.decisions}
        scores: Tensors = {}

        def record(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            results = compute(arguments)
            self._node_bytes.append(sum(getattr(array, "nbytes", 0) for array in [*arguments, *results]))
            if counterpart := deciding.get(node.name):
                self._choices[counterpart] = decisions.choice_of(node, arguments, results)
                scores.update(zip(decisions.score_names(counterpart), arguments, strict=False))
            return results

        interpreter = self.facts.engine if self._fault else self.facts.reference
        started = time.monotonic()
        outputs = interpreter.run(self.feeds, self._outputs, self._faulty(record))
        self._seconds = time.monotonic() - started
        return {**scores, **outputs}

    @property
    def has_own_scales(self) -> bool:
        """Whether it quantises by the engine's own scales, as it does by those of Q/DQ nodes."""
        return True

    @functools.cached_property
    def width(self) -> int:
        """How many draws the cores and the memory allow at once. A draw holds a node's tensors, and a rounded copy."""
        sizes = self._node_bytes if self.expected and not self._fault else []
        if sum(sizes) <= _BUSY_BYTES * len(sizes):
            return 1
        return min(CORES, 1 + limits.SIDE_BY_SIDE_BYTES // (2 * max(sizes)))

    @functools.cached_property
    def is_heavy(self) -> bool:
        """Whether a draw is slow. That goes by the tensors' sizes and not by the clock, so that results repeat."""
        return bool(self.expected) and sum(self._node_bytes) > _HEAVY_BYTES

    @functools.cached_property
    def key(self) -> str | None:
        """A cache key of the graphs and the input, or None unless a run is slow."""
        is_plain = all(isinstance(array, np.ndarray) for array in self.feeds.values()) and not self._fault
        is_slow = bool(self.expected) and self._seconds > _SLOW_SECONDS
        if not (is_slow and self._is_first and is_plain and cache.folder()):
            return None
        graphs = [cache_key_parts(item.model) for item in dict.fromkeys([self.facts.engine, self.facts.reference])]
        # The reference's own outputs stand for the processor, whose kernels round in their own way.
        return cache.key_of(graphs, digest_of(self.feeds), digest_of(self.expected), import_onnxruntime().__version__)

    def draw(self, arithmetic: Arithmetic, index: int) -> Tensors:
        """Returns the tensors of `expected` under one draw of rounding, with every choice as the reference made it."""
        noise = self._noise(arithmetic, index)

        def hook(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            if node not in self._choices:
                return noise(node, arguments, compute)
            pinned = functools.partial(decisions.pinned, node, compute=compute, choice=self._choices[node])
            # A plugin decodes its boxes too, and so rounds them.
            return noise(node, arguments, pinned) if nms_plugins.is_nms_plugin(node) else pinned(arguments)

        return self._attempt(self.feeds, list(self.expected), hook)

    def coarser_draws(self, arithmetic: Arithmetic) -> list[Tensors]:
        """Returns draws under the coarsest scales that the engine may have, or none if its scales are known."""
        return []

    def entering(self, nodes: list[ir.Node], arithmetic: Arithmetic, draws: int) -> list[Tensors]:
        """Returns what `nodes` read from the rest of the graph: in the reference, and then in each draw."""
        made = {value for node in nodes for value in node.outputs}
        names = list(dict.fromkeys(walk.name_of(v) for node in nodes for v in walk.reads(node) if v not in made))
        readers = {(node.name, node.op_type, len(node.inputs)): node for node in nodes}
        known: Tensors = {}

        def record(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            if counterpart := readers.get((node.name, node.op_type, len(node.inputs))):
                operands = zip(counterpart.inputs, arguments, strict=False)
                known.update({walk.name_of(v): array for v, array in operands if v is not None and v not in made})
            return compute(arguments)

        # An engine may keep any layer wide, so errors are measured from the reference's weights, not from rounded ones.
        if self.facts.converted and not self._fault:
            self.facts.reference.run(self.feeds, self._outputs, record)
        exact = self.resume({**self.feeds, **known}, names, arithmetic, None)
        return [exact, *(self.resume(self.feeds, names, arithmetic, index) for index in range(draws))]

    def resume(self, given: Tensors, wanted: list[str], arithmetic: Arithmetic, index: int | None) -> Tensors:
        """Returns the wanted tensors from those that are given, under the draw `index`, or unrounded for None."""
        hook = _plain if index is None else self._noise(arithmetic, index)
        return self.facts.engine.run(given, wanted, self._faulty(hook))

    def alternatives(self, arithmetic: Arithmetic, play: Tensors) -> Iterator[tuple[Tensors, bool]]:
        """Yields the outputs under each rival choice, and then under rounding that is free to flip any choice."""
        plays = {}
        for node in filter(self._choices.__contains__, self.facts.decisions):
            amounts = [play.get(name, 0) for name in decisions.score_names(node)]
            if node.op_type in _ANY_ORDER or any(map(np.any, amounts)):
                plays[node] = amounts
        if not plays:
            return
        scores = {node: self.expected[decisions.score_names(node)[0]] for node in plays}
        turns = max(decisions.rival_count(node, scores[node], plays[node], self._choices[node]) for node in plays)
        settled = {name: self.expected[name] for name in self._scores if name not in self.facts.decided}
        for turn in range(turns):

            def nudge(node: ir.Node, arguments: list[Any], compute: Compute, turn: int = turn) -> list[Any]:
                if node in plays and arguments[0].shape == scores[node].shape:
                    return decisions.nudged(node, arguments, compute, plays[node], turn)
                return compute(arguments)

            yield self._attempt({**self.feeds, **settled}, self._outputs, nudge), False
        for index in range(1, thresholds.TIE_FREE_RUNS + 1):
            yield self._attempt(self.feeds, self._outputs, self._noise(arithmetic, index, fewer_bits=index % 3)), True

    def _noise(self, arithmetic: Arithmetic, index: int, fewer_bits: int = 0) -> Noise:
        """Returns the hook that rounds in one draw."""
        return Noise(arithmetic, index, self.facts.folded, fewer_bits, self.facts.last_sigmoids)

    def _attempt(self, given: Tensors, wanted: list[str], hook: Hook) -> Tensors:
        """Returns the wanted tensors of a disturbed run, or none if it fails, say on an index past the end."""
        try:
            return self.facts.engine.run(given, wanted, self._faulty(hook))
        except (InputError, IndexError, ValueError):
            return {}

    def _faulty(self, hook: Hook) -> Hook:
        """Returns the hook inside the emulation's fault, if it has one."""
        fault = self._fault
        if fault is None:
            return hook
        return lambda node, arguments, compute: fault(node, arguments, lambda given: hook(node, given, compute))


def _plain(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
    return compute(arguments)
