"""Runs pieces of a graph on the reference's tensors, within a budget of builds."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from trtlab.base.background import ahead
from trtlab.base.tensors import Tensors
from trtlab.cpu.interpreter import Interpreter
from trtlab.cpu.trace import Trace
from trtlab.errors import InputError, NoReference
from trtlab.feed.synthetic import resized
from trtlab.formats.calibration_cache import parse_cache
from trtlab.graph import cut, walk
from trtlab.graph.quantizers import is_qdq
from trtlab.numerics.band import Band, Judgement
from trtlab.numerics.emulation import GraphFacts
from trtlab.numerics.quantize.emulation import Int8Emulation, KnownScheme
from trtlab.numerics.quantize.layers import layers_of
from trtlab.targets.profile import ranges_of
from trtlab.targets.runner import Builder, BuildOptions, EngineFailure, run_once

# A piece gets this many times as long as any that finished, so that a hang costs seconds and not the whole deadline.
_PATIENCE = 10
_LEAST_SECONDS = 20.0


class BudgetSpent(Exception):
    """No more engines may be built."""


@dataclass(frozen=True)
class Piece:
    """Some of a graph's nodes as a model, with all that it takes to run them."""

    model: ir.Model
    feeds: Tensors
    options: BuildOptions

    @functools.cached_property
    def band(self) -> Band:
        """The band of the piece on its own feeds."""
        return band_for(self.model, self.feeds, self.options)

    def declare_outputs(self) -> None:
        """Gives the model's outputs their types and shapes, for a file that other tools are to read."""
        cut.declare_outputs(self.model, Interpreter(self.model).run(self.feeds))

    def work_ahead(self) -> Future[None]:
        """Starts on the band of a large piece, which is slow and needs no engine. A further call starts nothing."""
        return self._work

    @functools.cached_property
    def _work(self) -> Future[None]:
        return ahead(self._prepare_band)

    def _prepare_band(self) -> None:
        if self.band.emulation.width > 1:
            self.band.allowed()


@dataclass(frozen=True)
class Outcome:
    """A piece's outputs and their judgement, or the failure of its build or run."""

    piece: Piece
    outputs: Tensors = field(default_factory=dict)
    judgement: Judgement = field(default_factory=lambda: Judgement([]))
    failure: EngineFailure | None = None

    @property
    def symptom(self) -> str | None:
        """`wrong`, a kind of failure, or None for a healthy run."""
        if self.failure:
            return None if self.failure.kind == "unavailable" else self.failure.kind
        return None if self.judgement.inside else "wrong"


class Prober:
    """Cuts pieces out of a graph, builds them, and runs them on the reference's tensors.

    Args:
        runner: What builds the pieces.
        model: The whole graph.
        feeds: The input on which the reference's tensors are computed.
        options: The builder's options for the whole graph.
        budget: How many builds it may make.
        dynamic: Whether pieces keep dynamic shapes and a profile. Otherwise they are cut at the feeds' shapes.
    """

    def __init__(
        self,
        runner: Builder,
        model: ir.Model,
        feeds: Tensors,
        options: BuildOptions,
        budget: int,
        dynamic: bool = False,
    ) -> None:
        self.runner = runner
        self.model = model
        self.feeds = feeds
        self.options = options
        self.dynamic = dynamic
        self.budget = budget
        self.builds = 0
        self.trace = Trace(model, feeds)
        self.nodes = walk.ancestors(model.graph, self.trace.interpreter.output_names)
        self._varying = walk.data_dependent(model.graph, through_shapes=dynamic)
        self._data = walk.data_dependent(model.graph)
        self._slowest = 0.0
        self.expects_hang = False

    def piece(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value] | None = None) -> Piece:
        """Returns `nodes` as a piece. By default its `outputs` are the fewest that keep all the nodes alive."""
        outputs = cut.ends(nodes) if outputs is None else outputs
        members = self._with_helpers(nodes)
        names = [walk.name_of(value) for value in cut.boundary(members)]
        values = self.trace.values(names)
        frozen = [name for name in names if name not in self._varying]
        if len(frozen) == len(names):  # an engine needs an input, and a graph without one would only be folded
            frozen = frozen[1:]
        shapes, numbers = ranges_of([values, *self._at_profile_ends(names)])
        dims = {name: _dims(name, span) for name, span in shapes.items()}
        model, feeds = cut.cut(self.model, members, outputs, values, frozen, dims)
        return Piece(model, feeds, self.options.with_shapes(shapes, numbers))

    def run(self, piece: Piece, slight: float = 1.0) -> Outcome:
        """Builds and runs a piece, and returns the outcome. `slight` is as in `Band.judge`. Raises BudgetSpent."""
        if self.builds >= self.budget:
            raise BudgetSpent
        self.builds += 1
        deadline = min(piece.options.timeout, max(_LEAST_SECONDS, _PATIENCE * self._slowest))
        options = replace(piece.options, timeout=deadline) if self.expects_hang else piece.options
        started = time.monotonic()
        work = piece.work_ahead()
        try:
            outputs = run_once(self.runner, piece.model, options, piece.feeds)
        except EngineFailure as failure:
            return Outcome(piece, failure=failure)
        self._slowest = max(self._slowest, time.monotonic() - started)
        work.exception()  # waits; the judgement meets any error again
        return Outcome(piece, outputs, piece.band.judge(outputs, slight=slight))

    def _with_helpers(self, nodes: Sequence[ir.Node]) -> list[ir.Node]:
        """Returns `nodes` with the producers that must stay with them: dequantised weights, and shape arithmetic."""
        members = set(nodes)
        pending = list(nodes)
        while pending:
            for value in walk.reads(pending.pop()):
                producer = value.producer()
                if producer is None or producer in members or value.name in self._data:
                    continue
                if value.name in self._varying or is_qdq(producer):
                    members.add(producer)
                    pending.append(producer)
        return [node for node in self.model.graph if node in members]

    def _at_profile_ends(self, names: list[str]) -> list[Tensors]:
        """Returns the named tensors at the profile's smallest and largest shapes, or nothing for static pieces."""
        if not self.dynamic:
            return []
        found = []
        for end in (0, 2):
            with suppress(InputError, NoReference):
                feeds = resized(self.feeds, {name: span[end] for name, span in self.options.shapes.items()})
                found.append(self.trace.interpreter.run(feeds, names))
        return found


def _dims(name: str, span: list[list[int]]) -> list[int | str]:
    """Returns an input's declared shape, with a symbol for each axis that varies within its profile."""
    smallest, _, largest = span
    ends = zip(smallest, largest, strict=True)
    return [low if low == high else f"{name}_{axis}" for axis, (low, high) in enumerate(ends)]


def band_for(model: ir.Model, feeds: Tensors, options: BuildOptions) -> Band:
    """Returns the band of an engine that is built from just this graph and these options."""
    numerics = options.numerics
    if not numerics.int8 or numerics.typing == "strong":
        return Band.of(model, feeds, numerics)
    scheme = KnownScheme(layers_of(model), [parse_cache(options.flags.calibration).scales])
    return Band(Int8Emulation(GraphFacts.of(model, numerics), feeds, scheme), numerics)
