"""An engine of the model: which runner makes it, from which graph, and with which options."""

from __future__ import annotations

import functools
from concurrent.futures import Future
from dataclasses import replace

from trtlab.base.background import in_background
from trtlab.base.numerics import Numerics
from trtlab.numerics.quantize.layers import preferred_in_int8
from trtlab.targets.runner import Engine, EngineFailure, Runner
from trtlab.targets.settings import BuildSettings
from trtlab.targets.tensorrt.trtexec_reading import as_trtexec_reads

# Above this many weights, two builds at once would cost more memory than the wait is worth.
_SIDE_BY_SIDE_WEIGHTS = 100_000_000


class Build:
    """Builds its engine when that is first asked for.

    Args:
        settings: The user's builder settings.
        runner: What builds and runs the engine.
        numerics: How the engine computes.
        id: The name of its target in a result.
        label: What the page calls it. By default that is the runner's label.
    """

    def __init__(
        self, settings: BuildSettings, runner: Runner, numerics: Numerics, id: str = "tensorrt", label: str = ""
    ) -> None:
        self.settings = settings
        self.runner = runner
        # The remarks say where the user's trtexec command does not do what it seems to.
        self.options, self.remarks = as_trtexec_reads(settings.options(numerics), runner)
        self.numerics = self.options.numerics
        self.id = id
        self.label = label or runner.label
        self.traits = runner.traits
        # A runner that could run and no longer can has lost its connection.
        self.could_run = runner.can_run
        self.graph = settings.graph_for(self.numerics)
        self.facts = settings.reference.facts(self.numerics)
        # Whether it had to be built a second time, with INT8 preferred for each layer.
        self.prefers_int8 = False
        self._future: Future[Engine | EngineFailure] | None = None

    @functools.cached_property
    def plain(self) -> Build:
        """The same build in FP32 throughout, to check this engine with."""
        plain = self._with(self.numerics.plain())
        plain.options = self.options.plain()
        return plain

    @functools.cached_property
    def as_shipped(self) -> Build:
        """The same build with the user's typing, whether or not this release has that."""
        return self._with(self.settings.reference.shipped)

    @property
    def is_substitute(self) -> bool:
        """Whether the graph had to be converted, since this release lacks the flag that the user builds with."""
        shipped = self.settings.reference.shipped
        by_flag = shipped.narrows_by_flag or (shipped.int8 and shipped.typing == "weak")
        return by_flag and self.graph is not self.settings.model.graph

    def start(self) -> None:
        """Starts building and returns at once. The plain FP32 engine is built beside it, if it will be needed."""
        self._started()
        may_round = self.facts.has_products or self.facts.precision != "fp32"
        rounds = self.numerics.int8 or (self.numerics.tf32 and may_round)
        is_needed = self.runner.can_run and rounds and not self.settings.reference.tolerance
        is_small = self.settings.model.parameters < _SIDE_BY_SIDE_WEIGHTS
        if is_needed and is_small and not self.traits.times_kernels:
            self.plain._started()

    @property
    def outcome(self) -> Engine | EngineFailure:
        """The engine, or why there is none."""
        return self._started().result()

    @property
    def engine(self) -> Engine:
        """The engine. Raises EngineFailure if there is none."""
        outcome = self.outcome
        if isinstance(outcome, EngineFailure):
            raise outcome
        return outcome

    def forget(self) -> None:
        """Drops an engine whose process has ended. A failure is kept, since meeting it again may take a deadline."""
        future = self._future
        outcome = future.result() if future and future.done() and not future.exception() else None
        if not isinstance(outcome, EngineFailure) or outcome.kind == "unavailable":
            self._future = None
        if "plain" in vars(self):
            self.plain.forget()

    def put_profile_first(self, number: int) -> None:
        """Makes that profile the one that later engines, and pieces of the graph, are tuned for and run under."""
        profiles = list(self.options.profiles)
        chosen = profiles.pop(number)
        shapes = {name: [low, chosen[name][1], high] for name, (low, _, high) in self.options.shapes.items()}
        self.options = replace(self.options, shapes=shapes, profiles=(chosen, *profiles))
        vars(self).pop("plain", None)
        self._future = None

    def _with(self, numerics: Numerics) -> Build:
        return Build(self.settings, self.runner, numerics, self.id, self.label)

    def _started(self) -> Future[Engine | EngineFailure]:
        self._future = self._future or in_background(self._build)
        return self._future

    def _build(self) -> Engine | EngineFailure:
        try:
            engine = self.runner.build(self.graph, self.options)
        except EngineFailure as failure:
            is_ours = self.numerics.int8 and self.is_substitute and failure.kind in ("build", "unsupported")
            if is_ours and not isinstance(self.plain.outcome, EngineFailure):
                words = f"It builds the model, but not with the Q/DQ nodes that trtlab added. {failure.message}"
                return EngineFailure("unavailable", words, log=failure.log)
            return failure
        return self._preferring_int8(engine) or engine

    def _preferring_int8(self, engine: Engine) -> Engine | None:
        """Builds again if the builder happened to keep most layers in float, which the user's next build may not."""
        case = self.settings.case
        calibration = self.settings.calibration
        flags = self.options.flags
        if not (calibration and self.numerics.int8 and self.numerics.typing == "weak" and self.runner.can_run):
            return None
        if case.observed or case.engine or flags.precision_constraints:
            return None
        formats = [layer.precision for layer in engine.summary.layers if layer.precision and layer.kind != "Reformat"]
        if 2 * formats.count("INT8") >= len(formats):
            return None
        wanted = dict.fromkeys(preferred_in_int8(calibration.layers), "int8")
        options = replace(self.options, flags=replace(flags, precision_constraints="prefer", layer_precisions=wanted))
        try:
            other = self.runner.build(self.graph, options)
        except EngineFailure:
            return None
        engine.close()
        self.options = options
        self.prefers_int8 = True
        return other
