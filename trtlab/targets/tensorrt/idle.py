"""Stands for this Python's TensorRT where it has no GPU and the user brought outputs, so that nothing waits for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from trtlab.targets.runner import BuildOptions, EngineFailure, Runner, Traits

if TYPE_CHECKING:
    import onnx_ir as ir


class Idle(Runner):
    """Builds nothing. `local` is the runner that it stands for, which can still build an engine to look at."""

    label = "TensorRT"
    lack = "This machine has no NVIDIA driver, so no engine was built here."
    traits = Traits(typings=("strong", "weak"))

    def __init__(self, local: Runner) -> None:
        self.local = local

    def build(self, model: ir.Model, options: BuildOptions) -> NoReturn:
        """Raises EngineFailure."""
        raise EngineFailure("unavailable", self.lack)

    def close(self) -> None:
        """Ends the processes of `local`."""
        self.local.close()
