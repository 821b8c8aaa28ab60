"""What the rest of trtlab asks of an engine runner."""

from __future__ import annotations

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


class Engine(Protocol):
    summary: EngineSummary
    log: str

    def run(self, feeds: Tensors) -> Tensors: ...

    def latency_ms(self, feeds: Tensors) -> float: ...

    def plan(self) -> bytes: ...

    def close(self) -> None: ...


class Runner(Protocol):
    """Every method but `close` may raise EngineFailure, and so may those of its engines."""

    @property
    def label(self) -> str: ...

    @property
    def can_run(self) -> bool: ...

    def environment(self) -> dict[str, str]: ...

    def build(self, model: ir.Model, options: BuildOptions) -> Engine: ...

    def load(self, plan: bytes, options: BuildOptions, new_process: bool = False) -> Engine: ...

    def close(self) -> None: ...
