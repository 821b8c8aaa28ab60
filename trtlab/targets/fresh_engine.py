"""Engines that trtlab builds from the model itself."""

from __future__ import annotations

from collections.abc import Sequence

from trtlab.base.tensors import Tensors
from trtlab.result import Layer
from trtlab.targets.build import Build
from trtlab.targets.runner import EngineFailure
from trtlab.targets.target import Capability, Target


class FreshEngine(Target):
    """The engine that a runner builds with the user's settings. It can do what that runner can."""

    build: Build

    def __init__(self, build: Build) -> None:
        super().__init__(build.id, "tensorrt", build.label, build.numerics, build)

    @property
    def name(self) -> str:
        """The product that built it, without its version."""
        return self.build.runner.product

    @property
    def capabilities(self) -> Capability:
        """Without a GPU a runner still builds pieces, which finds a node that its parser refuses."""
        runner = self.build.runner
        if runner.kit:
            return Capability.SHOW_LAYERS | Capability.SHOW_INNER_TENSORS
        offline = Capability.SHOW_LAYERS | Capability.RUN_CUT_GRAPH
        return offline | Capability.RUN_AGAIN | Capability.REBUILD if runner.can_run else offline

    @property
    def layers(self) -> Sequence[Layer]:
        """The engine's layers. There are none if it was not built."""
        outcome = self.build.outcome
        return () if isinstance(outcome, EngineFailure) else outcome.summary.layers

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the engine's outputs, and builds it first if need be. Raises EngineFailure."""
        return self.build.engine.run(feeds)


class PlainFp32(FreshEngine):
    """A fresh engine built again in plain FP32, in which rounding has to vanish."""

    advisory = True
    is_plain_fp32 = True

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self.id = f"strict{build.id.removeprefix('tensorrt')}"
        self.label = f"{build.label}, plain FP32"
        self.numerics = build.plain.numerics

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the outputs of the engine in plain FP32. Raises EngineFailure."""
        return self.build.plain.engine.run(feeds)
