"""What trtlab asks of anything that builds engines from ONNX graphs and runs them."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Protocol

from trtlab.base.builder_flags import BuilderFlags
from trtlab.base.numerics import Numerics, Typing
from trtlab.base.tensors import Tensors
from trtlab.result import EngineSummary

if TYPE_CHECKING:
    import onnx_ir as ir

    from trtlab.formats.kit_result import KitResult

# `unavailable` is this machine's lack (no GPU, no library, another release's plan), never the model's fault.
FailureKind = Literal["unsupported", "build", "run", "crash", "hang", "unavailable"]
# For each input: its smallest, usual and largest shape, or values.
Ranges = dict[str, list[list[int]]]


class EngineFailure(Exception):
    """An engine was not built or did not run. `nodes` are those that the parser names."""

    def __init__(self, kind: FailureKind, message: str, nodes: tuple[str, ...] = (), log: str = "") -> None:
        super().__init__(kind, message, nodes)
        self.kind, self.message, self.nodes, self.log = kind, message, nodes, log

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class BuildOptions:
    """All that a builder is told beside the graph."""

    numerics: Numerics = Numerics()
    # In MiB.
    workspace: float | None = None
    optimization_level: int | None = None
    shapes: Ranges = field(default_factory=dict)
    # For inputs that turn out to be shape tensors.
    values: Ranges = field(default_factory=dict)
    verbose: bool = False
    timeout: float = 600.0
    flags: BuilderFlags = BuilderFlags()
    # Whether it may take the kernels' times, or the compiled kernels, of earlier builds.
    reuses_timings: bool = True
    # The engine's profiles, if it has several. `shapes` then spans them all.
    profiles: tuple[Ranges, ...] = ()

    def with_shapes(self, shapes: Ranges, values: Ranges) -> BuildOptions:
        """Returns the options of an engine with this one profile."""
        return replace(self, shapes=shapes, values=values, profiles=())

    def plain(self) -> BuildOptions:
        """Returns the options of an engine in FP32 throughout."""
        return replace(self, numerics=self.numerics.plain(), flags=self.flags.plain())

    def timed_anew(self) -> BuildOptions:
        """Returns the options of a second build that is free to choose other kernels."""
        return replace(self, reuses_timings=False)

    def without_tf32(self) -> BuildOptions:
        """Returns the options of the same engine with its FP32 products computed in full."""
        return replace(self, numerics=self.numerics.without_tf32())


@dataclass(frozen=True)
class Traits:
    """What sets one TensorRT apart from another."""

    library: str = "tensorrt"
    release: tuple[int, ...] = ()
    # Its default first.
    typings: tuple[Typing, ...] = ("strong",)
    # The last opset that its parser knows, and the one to export at; None where that is past any exporter's default.
    highest_opset: int | None = None
    export_opset: int | None = None
    # Then builds are slow, must not run side by side, and need not come out the same twice.
    times_kernels: bool = False
    on_windows: bool = False

    @property
    def has_levels(self) -> bool:
        """Whether the builder has optimisation levels."""
        return not (8,) <= self.release < (8, 6)

    @property
    def trtexec_sets_layers(self) -> bool:
        """Whether its trtexec has --layerPrecisions and --layerOutputTypes."""
        return not (8,) <= self.release < (8, 4)

    @property
    def is_rtx(self) -> bool:
        """Whether it is TensorRT-RTX."""
        return self.library == "tensorrt_rtx"


class Runnable(Protocol):
    """A model that is ready to run."""

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the outputs by name, from the inputs by name."""

    def close(self) -> None:
        """Frees it."""


class Builder(Protocol):
    """All that the search needs, so that it can also search ONNX Runtime's or the exporter's optimiser."""

    def build(self, model: ir.Model, options: BuildOptions) -> Runnable:
        """Returns the model, ready to run. Raises EngineFailure."""


class Engine(ABC):
    """A built or loaded engine. Its methods may raise EngineFailure."""

    summary: EngineSummary = EngineSummary()
    # What the library printed while it made the engine.
    log: str = ""

    @abstractmethod
    def run(self, feeds: Tensors, profile: int | None = None) -> Tensors:
        """Returns the outputs by name, under that profile or else under the first that admits the input."""

    def latency_ms(self, feeds: Tensors) -> float:
        """Returns the time of a run."""
        started = time.perf_counter()
        self.run(feeds)
        return 1000 * (time.perf_counter() - started)

    def plan(self) -> bytes:
        """Returns the engine, serialised."""
        raise EngineFailure("unavailable", "This engine cannot be saved.")

    def close(self) -> None:  # noqa: B027 - not every engine holds anything
        """Frees it."""


class Runner(ABC):
    """Builds engines. Only `label` and `build` have no default. All but `close` may raise EngineFailure."""

    # What a sentence calls it.
    product = "TensorRT"
    # The kit's result that it plays back, if it can make no engine but those.
    kit: KitResult | None = None

    @property
    @abstractmethod
    def label(self) -> str:
        """What its outputs are called on the page."""

    @abstractmethod
    def build(self, model: ir.Model, options: BuildOptions) -> Engine:
        """Returns a fresh engine."""

    @property
    def traits(self) -> Traits:
        """What its release can do. By default it is strongly typed."""
        return Traits()

    @property
    def lack(self) -> str | None:
        """Why its engines cannot run here, or None if they can."""
        return None

    @property
    def can_run(self) -> bool:
        """Whether its engines run, and are not only built."""
        return self.lack is None

    def environment(self) -> dict[str, str]:
        """Returns its versions and hardware, for the ticket."""
        return {}

    def load(self, plan: bytes, options: BuildOptions, new_process: bool = False) -> Engine:
        """Returns a saved engine. With `new_process`, nothing of an earlier build is in memory."""
        raise EngineFailure("unavailable", self.lack or f"{self.label} loads no engine file.")

    def calibrate(self, model: ir.Model, options: BuildOptions, samples: Sequence[Tensors]) -> str:
        """Returns the INT8 cache that its calibrator makes, by the algorithm of the header in `options`."""
        raise EngineFailure("unavailable", f"{self.label} has no calibrator.")

    def warm_up(self) -> None:  # noqa: B027 - not every runner has processes
        """Starts what is slow to start, and returns at once."""

    def close(self) -> None:  # noqa: B027
        """Ends its processes. A later call starts new ones."""


def run_once(runner: Builder, model: ir.Model, options: BuildOptions, feeds: Tensors) -> Tensors:
    """Builds an engine, returns its outputs for one input, and frees it."""
    with closing(runner.build(model, options)) as engine:
        return engine.run(feeds)
