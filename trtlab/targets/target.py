"""The thing under test: anything that gives the model's outputs, and says what else it can do."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Tensors
from trtlab.feed.observed import Recorded
from trtlab.numerics.band import Band
from trtlab.result import Layer, Stage
from trtlab.subject.reference import Reference
from trtlab.targets.runner import EngineFailure

if TYPE_CHECKING:
    from trtlab.targets.build import Build


class Capability(enum.Flag):
    """What can be done with a target beyond reading its outputs. Experiments ask for these."""

    NONE = 0
    # `Target.run` takes any input.
    RUN_AGAIN = enum.auto()
    # Its builder takes any piece of the graph, so a search can narrow a fault down.
    RUN_CUT_GRAPH = enum.auto()
    # It can be built and run again, from a changed graph or with other options.
    REBUILD = enum.auto()
    # `Target.layers` lists its layers.
    SHOW_LAYERS = enum.auto()
    # Its inner tensors were recorded along with its outputs.
    SHOW_INNER_TENSORS = enum.auto()
    # Its samples are the calls of a program, in their order, and what went into each was recorded.
    SHOW_CALLS = enum.auto()


class Target:
    """One link of the chain. A subclass overrides `run`, or `read` if its outputs were recorded.

    Args:
        id: Its name in a result, where it is called a backend.
        stage: Where a fault of this target enters on the way from PyTorch to the deployment.
        label: What its outputs are called on the page.
        numerics: How it computes, which decides its band.
        build: The builder, graph and options behind it. Experiments that build need one.
    """

    # Shown for comparison, but never the reason for a verdict.
    advisory = False
    # Whether it only repeats the engine of its `build` without rounding.
    is_plain_fp32 = False
    # Whether it is right as long as the answer is unharmed, so that its band only says who is to blame.
    counts_only_harm = False
    # How many of the samples it has outputs for, if not all.
    sample_count: int | None = None
    # Whether it holds only what a program made of the outputs, such as a picture, so that the outputs are inferred.
    is_final = False

    def __init__(self, id: str, stage: Stage, label: str, numerics: Numerics, build: Build | None = None) -> None:
        self.id = id
        self.stage = stage
        self.label = label
        self.numerics = numerics
        self.build = build

    @property
    def name(self) -> str:
        """What a sentence calls it."""
        return self.label

    @property
    def capabilities(self) -> Capability:
        """What it can do at this moment."""
        return Capability.RUN_AGAIN

    @property
    def layers(self) -> Sequence[Layer]:
        """Its layers, with the nodes that were fused into each."""
        return ()

    def can(self, capability: Capability) -> bool:
        """Returns whether it has all of those capabilities."""
        return capability in self.capabilities

    def run(self, feeds: Tensors) -> Tensors:
        """Returns its outputs for an input. Raises EngineFailure."""
        raise EngineFailure("unavailable", f"{self.label} cannot be run on another input.")

    def read(self, sample: int, feeds: Tensors, band: Band) -> Recorded:
        """Returns its outputs for one of the case's samples. Raises EngineFailure."""
        return Recorded(self.run(feeds))

    def band(self, reference: Reference, feeds: Tensors) -> Band:
        """Returns the band that its outputs for that input have to lie in."""
        return reference.band(feeds, self.numerics)


class Function(Target):
    """A function from inputs to outputs that an experiment judges, such as a rebuilt engine's `run`.

    `band_for` gives its band for an input, where that is not the band of the model as given.
    """

    def __init__(
        self,
        run: Callable[[Tensors], Tensors],
        numerics: Numerics,
        label: str = "",
        band_for: Callable[[Tensors], Band] | None = None,
    ) -> None:
        super().__init__(label, "tensorrt", label, numerics)
        self._run = run
        self._band_for = band_for

    def run(self, feeds: Tensors) -> Tensors:
        """Returns what the function gives."""
        return self._run(feeds)

    def band(self, reference: Reference, feeds: Tensors) -> Band:
        """Returns its own band, or else the model's."""
        return self._band_for(feeds) if self._band_for else super().band(reference, feeds)
