"""What the rest of trtlab asks of an engine runner."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from trtlab.result import EngineSummary
from trtlab.tensors import Tensors

if TYPE_CHECKING:
    import onnx_ir as ir

# `unavailable` is this machine's lack (no GPU, no library, another release's plan), never the model's fault.
FailureKind = Literal["unsupported", "build", "run", "crash", "hang", "unavailable"]
# For each input: its smallest, usual and largest shape, or values.
Ranges = dict[str, list[list[int]]]


class EngineFailure(Exception):
    def __init__(self, kind: FailureKind, message: str, nodes: tuple[str, ...] = (), log: str = "") -> None:
        super().__init__(kind, message, nodes)
        self.kind, self.message, self.nodes, self.log = kind, message, nodes, log

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class BuildOptions:
    tf32: bool = True
    workspace: int | None = None
    optimization_level: int | None = None
    shapes: Ranges = field(default_factory=dict)
    # For inputs that turn out to be shape tensors.
    values: Ranges = field(default_factory=dict)
    verbose: bool = False
    timeout: float = 600.0


class Runnable(Protocol):
    def run(self, feeds: Tensors) -> Tensors: ...

    def close(self) -> None: ...


class Builder(Protocol):
    """All that the search needs, so that it can also search ONNX Runtime's or the exporter's optimiser."""

    def build(self, model: ir.Model, options: BuildOptions) -> Runnable: ...


class Engine(Runnable, Protocol):
    summary: EngineSummary
    log: str

    def latency_ms(self, feeds: Tensors) -> float: ...

    def plan(self) -> bytes: ...


class Runner(Protocol):
    """Every method but `close` may raise EngineFailure, and so may those of its engines."""

    @property
    def label(self) -> str: ...

    @property
    def can_run(self) -> bool: ...

    @property
    def lack(self) -> str | None:
        """Why engines cannot run here."""

    def warm_up(self) -> None: ...

    def environment(self) -> dict[str, str]: ...

    def build(self, model: ir.Model, options: BuildOptions) -> Engine: ...

    def load(self, plan: bytes, options: BuildOptions, new_process: bool = False) -> Engine: ...

    def close(self) -> None: ...


def run_once(runner: Builder, model: ir.Model, options: BuildOptions, feeds: Tensors) -> Tensors:
    with closing(runner.build(model, options)) as engine:
        return engine.run(feeds)
