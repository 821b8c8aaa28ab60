"""An engine that is emulated on the CPU, to forecast what a number format will do. It is never called TensorRT."""

from __future__ import annotations

from dataclasses import replace

import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.errors import InputError, NoReference
from trtlab.graph import walk
from trtlab.graph.retype import retype
from trtlab.numerics.half_arithmetic import HalfArithmetic
from trtlab.numerics.quantize.qdq import has_qdq
from trtlab.result import EngineSummary
from trtlab.subject.subject import Subject
from trtlab.targets.build import Build
from trtlab.targets.runner import BuildOptions, Engine, EngineFailure, Runner, Traits
from trtlab.targets.settings import BuildSettings
from trtlab.targets.target import Target


class Emulator(Runner):
    """Makes emulated engines. It has a `lack`, so that nothing takes one of them for proof about a real engine."""

    product = "The emulated engine"
    label = "emulated on the CPU"
    lack = "A forecast runs no real engine."
    traits = Traits("emulated", typings=("strong", "weak"))

    def build(self, model: ir.Model, options: BuildOptions) -> EmulatedEngine:
        """Under weak typing it takes the worst case: every node is narrow unless a constraint holds it to FP32."""
        numerics = options.numerics
        if numerics.narrows_by_flag:
            names = [walk.name_of(node) for node in model.graph]
            model = retype(model, numerics.format, {name for name in names if not _is_held_wide(name, options)})
        return EmulatedEngine(model, numerics.tf32)


class EmulatedEngine(Engine):
    """Computes each node in the type that the graph gives it."""

    def __init__(self, model: ir.Model, tf32: bool) -> None:
        self._arithmetic = HalfArithmetic(model, tf32)
        self.summary = EngineSummary(walk.input_specs(model), walk.output_specs(model))

    def run(self, feeds: Tensors, profile: int | None = None) -> Tensors:
        """Returns the outputs. Raises EngineFailure if rounding makes a node fail, as with an index past the end."""
        try:
            return self._arithmetic.run(feeds)
        except NoReference as lack:
            raise EngineFailure("unavailable", str(lack)) from None
        except InputError as error:
            raise EngineFailure("run", str(error)) from None


class Forecast(Target):
    """The emulated engine of a case, as a link of the chain."""

    build: Build

    def __init__(self, build: Build) -> None:
        super().__init__(build.id, "forecast", build.label, build.numerics, build)

    @property
    def name(self) -> str:
        """What a sentence calls it."""
        return f"The {self.label}"

    def run(self, feeds: Tensors) -> Tensors:
        """Returns the emulated engine's outputs. Raises EngineFailure."""
        return self.build.engine.run(feeds)


def emulated_build(subject: Subject) -> Build:
    """Returns the build of an emulated engine with the case's numerics."""
    numerics = subject.reference.shipped
    if numerics.int8:  # the scales go into the graph as Q/DQ nodes
        numerics = replace(numerics, typing="strong")
    is_quantized = numerics.int8 or has_qdq(subject.model.graph)
    name = (subject.model.quantized_as if is_quantized else numerics.format).upper()
    return Build(BuildSettings(subject), Emulator(), numerics, "forecast", f"emulated {name} engine")


def _is_held_wide(name: str, options: BuildOptions) -> bool:
    """A layer's own name counts before a pattern with a star, and a later pattern before an earlier one."""
    flags = options.flags
    if not flags.precision_constraints:
        return False
    precision = None
    for pattern, value in flags.layer_precisions.items():
        head, star, tail = pattern.partition("*")
        if star and name.startswith(head) and name[len(head) :].endswith(tail):
            precision = value
    return flags.layer_precisions.get(name, precision) == "fp32"
