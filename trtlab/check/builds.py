"""An engine of the model: which TensorRT makes it, from which graph, and with which options."""

from __future__ import annotations

import functools
from concurrent.futures import Future
from dataclasses import replace

from trtlab.base.background import in_background
from trtlab.base.numerics import Numerics
from trtlab.check.subject import Subject
from trtlab.numerics.quantize.layers import urged
from trtlab.targets.runner import Engine, EngineFailure, Runner, traits_of

# Above this, two builds at once would cost more memory than the wait is worth.
_SIDE_BY_SIDE_WEIGHTS = 100_000_000


class Build:
    """The engine is built when it is first asked for. `number` counts the case's installations from 1."""

    def __init__(self, subject: Subject, runner: Runner, numerics: Numerics, number: int, label: str) -> None:
        self._subject, self.runner, self.numerics, self._number = subject, runner, numerics, number
        self.label, self.traits = label, traits_of(runner)
        # A runner that could and no longer can has lost its connection.
        self.could_run = runner.can_run
        self.graph, self.facts = subject.graph_for(numerics), subject.facts(numerics)
        self.options = subject.options(numerics)
        self.was_urged = False
        self._future: Future[Engine | EngineFailure] | None = None

    def id_of(self, kind: str) -> str:
        """The id of this installation's backend of that kind."""
        return kind if self._number == 1 else f"{kind}-{self._number}"

    @functools.cached_property
    def plain(self) -> Build:
        """The same TensorRT in FP32 throughout, to check this engine with."""
        twin = Build(self._subject, self.runner, self.numerics.plain(), self._number, self.label)
        twin.options = self.options.plain()
        return twin

    @functools.cached_property
    def as_shipped(self) -> Build:
        """With the user's typing, whether or not this release can build that."""
        return Build(self._subject, self.runner, self._subject.shipped, self._number, self.label)

    @property
    def stands_in(self) -> bool:
        """Whether the graph had to be converted, since this release lacks the flag that the user builds with."""
        shipped = self._subject.shipped
        by_flag = shipped.narrows_by_flag or (shipped.int8 and shipped.typing == "weak")
        return by_flag and self.graph is not self._subject.graph

    def start(self) -> None:
        """Returns at once. The plain engine is built beside this one, where it will be needed."""
        subject, facts = self._subject, self.facts
        self._started()
        rounds = self.numerics.int8 or (self.numerics.tf32 and (facts.has_products or facts.precision != "fp32"))
        is_small = subject.summary().parameters < _SIDE_BY_SIDE_WEIGHTS
        if self.runner.can_run and rounds and is_small and not subject.tolerance and not self.traits.times_kernels:
            self.plain._started()

    @property
    def outcome(self) -> Engine | EngineFailure:
        """The engine, or why there is none."""
        return self._started().result()

    @property
    def engine(self) -> Engine:
        """Raises EngineFailure if there is none."""
        if isinstance(outcome := self.outcome, EngineFailure):
            raise outcome
        return outcome

    def forget(self) -> None:
        """Engines end with their processes. A failure is remembered, since meeting it again may take a deadline."""
        future = self._future
        outcome = future.result() if future and future.done() and not future.exception() else None
        if not isinstance(outcome, EngineFailure) or outcome.kind == "unavailable":
            self._future = None
        if "plain" in vars(self):
            self.plain.forget()

    def _started(self) -> Future[Engine | EngineFailure]:
        self._future = self._future or in_background(self._build)
        return self._future

    def _build(self) -> Engine | EngineFailure:
        try:
            engine = self.runner.build(self.graph, self.options)
        except EngineFailure as failure:
            is_ours = self.numerics.int8 and self.stands_in and failure.kind in ("build", "unsupported")
            if is_ours and not isinstance(self.plain.outcome, EngineFailure):
                words = f"It builds the model, but not with the Q/DQ nodes that trtlab added. {failure.message}"
                return EngineFailure("unavailable", words, log=failure.log)
            return failure
        return self._urged_to_int8(engine) or engine

    def _urged_to_int8(self, engine: Engine) -> Engine | None:
        """An engine that the builder happened to keep in float says nothing of the next, which it may not."""
        subject, flags = self._subject, self.options.flags
        if not (subject.calibration and self.numerics.int8 and self.numerics.typing == "weak" and self.runner.can_run):
            return None
        if subject.case.observed or subject.case.engine or flags.precision_constraints:
            return None
        formats = [layer.precision for layer in engine.summary.layers if layer.precision and layer.kind != "Reformat"]
        if 2 * formats.count("INT8") >= len(formats):
            return None
        wanted = dict.fromkeys(urged(subject.calibration.layers), "int8")
        options = replace(self.options, flags=replace(flags, precision_constraints="prefer", layer_precisions=wanted))
        try:
            other = self.runner.build(self.graph, options)
        except EngineFailure:
            return None
        engine.close()
        self.options, self.was_urged = options, True
        return other
