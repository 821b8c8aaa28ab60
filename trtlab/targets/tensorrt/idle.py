"""Stands for this Python's TensorRT where it has no GPU and the user brought outputs, so that nothing waits for it."""

from __future__ import annotations

from typing import Any, NoReturn

from trtlab.targets.runner import EngineFailure, Runner, Traits


class Idle:
    """`local` is the runner that it stands for, which can still build an engine to look at."""

    label, can_run, traits = "TensorRT", False, Traits(typings=("strong", "weak"))
    lack = "This machine has no NVIDIA driver, so no engine was built here."

    def __init__(self, local: Runner) -> None:
        self.local = local

    def warm_up(self) -> None:
        """There is nothing to start."""

    def environment(self) -> dict[str, str]:
        """Empty, since the outputs come from another machine."""
        return {}

    def build(self, *arguments: Any, **keywords: Any) -> NoReturn:
        """Raises EngineFailure."""
        raise EngineFailure("unavailable", self.lack)

    load = build

    def close(self) -> None:
        """Ends the processes of `local`."""
        self.local.close()
