"""What the rest of trtlab asks of an engine runner."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, Protocol

from trtlab.base.builder_flags import BuilderFlags
from trtlab.base.numerics import Numerics, Typing
from trtlab.base.tensors import Tensors
from trtlab.result import EngineSummary

if TYPE_CHECKING:
    import onnx_ir as ir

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
    workspace: int | None = None
    optimization_level: int | None = None
    shapes: Ranges = field(default_factory=dict)
    # For inputs that turn out to be shape tensors.
    values: Ranges = field(default_factory=dict)
    verbose: bool = False
    timeout: float = 600.0
    flags: BuilderFlags = BuilderFlags()
    # Whether it may take the kernels' times, or the compiled kernels, of earlier builds.
    reuses_timings: bool = True

    @property
    def tf32(self) -> bool:
        """Whether the engine may use TF32."""
        return self.numerics.tf32

    def plain(self) -> BuildOptions:
        """For an engine in FP32 throughout."""
        return replace(self, numerics=self.numerics.plain(), flags=self.flags.plain())

    def timed_anew(self) -> BuildOptions:
        """For a second build that is free to choose other kernels."""
        return replace(self, reuses_timings=False)

    def without_tf32(self) -> BuildOptions:
        """For the same engine with its FP32 products computed in full."""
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
    def is_rtx(self) -> bool:
        """Whether it is TensorRT-RTX."""
        return self.library == "tensorrt_rtx"


class Runnable(Protocol):
    """A model that is ready to run."""

    def run(self, feeds: Tensors) -> Tensors:
        """Outputs by name, from inputs by name."""

    def close(self) -> None:
        """Frees it."""


class Builder(Protocol):
    """All that the search needs, so that it can also search ONNX Runtime's or the exporter's optimiser."""

    def build(self, model: ir.Model, options: BuildOptions) -> Runnable:
        """Raises EngineFailure."""


class Engine(Runnable, Protocol):
    """A built or loaded engine, with what the library printed meanwhile."""

    summary: EngineSummary
    log: str

    def run(self, feeds: Tensors, profile: int = 0) -> Tensors:
        """It is given a `profile` only if its summary lists several."""

    def latency_ms(self, feeds: Tensors) -> float:
        """The median time of a run."""

    def plan(self) -> bytes:
        """The engine, serialised."""


class Runner(Protocol):
    """Every method but `close` may raise EngineFailure, and so may those of its engines."""

    @property
    def label(self) -> str:
        """What its outputs are called on the page."""

    @property
    def can_run(self) -> bool:
        """Whether its engines run, and are not only built."""

    @property
    def lack(self) -> str | None:
        """Why engines cannot run here."""

    def warm_up(self) -> None:
        """Starts what is slow to start, and returns at once."""

    def environment(self) -> dict[str, str]:
        """Versions and hardware, for the ticket."""

    def build(self, model: ir.Model, options: BuildOptions) -> Engine:
        """A fresh engine."""

    def load(self, plan: bytes, options: BuildOptions, new_process: bool = False) -> Engine:
        """A saved engine. With `new_process`, nothing of an earlier build is in memory."""

    def close(self) -> None:
        """Ends its processes. A later call starts new ones."""


def traits_of(runner: Runner) -> Traits:
    """A runner may have `traits`. One without is taken for a strongly typed TensorRT."""
    return getattr(runner, "traits", Traits())


def run_once(runner: Builder, model: ir.Model, options: BuildOptions, feeds: Tensors) -> Tensors:
    """Builds, runs and frees."""
    with closing(runner.build(model, options)) as engine:
        return engine.run(feeds)
