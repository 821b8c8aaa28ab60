"""What is to be fixed, and a candidate for its fix."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.search.probe import BudgetSpent
from trtlab.result import Stage
from trtlab.subject.dataset import Dataset
from trtlab.subject.model import Model
from trtlab.subject.quantization import ByPairs, Quantization
from trtlab.subject.reference import Reference
from trtlab.targets.build import Build
from trtlab.targets.runner import BuildOptions, Engine
from trtlab.tasks import goals
from trtlab.tasks.harm import harm_of

FIXED_MODEL, FIXED_CACHE = "fixed.onnx", "fixed.cache"


@dataclass(frozen=True)
class Candidate:
    """A change that might fix it."""

    summary: str
    # The graph to build, and the builder's options. None keeps the present one.
    graph: ir.Model | None = None
    options: BuildOptions | None = None
    # Arguments for an ONNX Runtime session.
    session: dict[str, Any] = field(default_factory=dict)
    # The graph that gives the right outputs for it, where that is not the model as given.
    reference: ir.Model | None = None
    # For the user: the settings to change, the same change in PyTorch, and the nodes that stay in float.
    settings: dict[str, Any] = field(default_factory=dict)
    pytorch: str | None = None
    fp32_nodes: list[str] = field(default_factory=list)
    # It serves only inputs of the shapes that were searched on.
    static: bool = False
    # Flags to add to the user's trtexec command.
    trtexec: str | None = None
    # The text of a calibration cache that is part of it.
    cache: str | None = None
    # Emulates the changed INT8 engine on the CPU.
    emulation: Callable[[Tensors], Tensors] | None = None
    # What the figure of error against latency calls it.
    label: str = "fixed"


@dataclass
class Problem:
    """One thing to fix, with an account of what has been tried and built for it."""

    evidence: Evidence
    # The samples and the metric, which exist only where there is a reference.
    dataset: Dataset
    diagnosis: Diagnosis
    stage: Stage | None
    cause: str | None
    # The names of the nodes at fault.
    culprits: list[str]
    tried: list[str] = field(default_factory=list)
    builds: int = 0
    quantization: Quantization | None = None
    # Only the user's own engine has the fault. A fresh one is right with any change, so building one proves nothing.
    is_elsewhere: bool = False

    @property
    def model(self) -> Model:
        """The model as given."""
        return self.evidence.model

    @property
    def reference(self) -> Reference:
        """What is right for that model."""
        return self.evidence.reference

    @property
    def build(self) -> Build:
        """The engine that is to be fixed."""
        build = self.evidence.build
        return build if self._is_own_kind else build.as_shipped

    @property
    def _is_own_kind(self) -> bool:
        """An engine that stands in for the user's cannot show that a fix for theirs works."""
        build, run = self.evidence.build, self.evidence.run
        is_of_no_use = run.stage == "caller" or (build.numerics.int8 and run.state == "skipped")
        return not (build.is_substitute and is_of_no_use)

    @property
    def feeds(self) -> Tensors:
        """The input that shows the problem."""
        return self.evidence.trial.feeds

    @property
    def live(self) -> bool:
        """Whether a candidate can be tried in a real engine."""
        return self.build.runner.can_run and self._is_own_kind and not self.is_elsewhere

    @property
    def is_of_format(self) -> bool:
        """Whether half precision itself is the trouble, so that the CPU can emulate both it and its fix."""
        is_half = self.build.facts.precision != "fp32" and not self.build.numerics.int8
        is_of_engine = self.stage not in ("pytorch", "export")
        return is_half and is_of_engine and self.cause in ("range", "precision", "rounding")

    @functools.cached_property
    def in_fp32(self) -> Build | None:
        """The build that a user would fall back on, which a fix of half precision has to be faster than."""
        build = self.build
        if not (self.live and self.is_of_format):
            return None
        if not build.numerics.tf32:
            return build.plain
        wide = Build(build.settings, build.runner, replace(build.numerics, format="fp32"))
        wide.options = replace(build.options.plain(), numerics=wide.numerics)
        wide.plain = build.plain
        return wide

    @functools.cached_property
    def misses_goal(self) -> bool:
        """Whether the user has set a goal, and the unchanged run is not seen to reach it."""
        if not (goal := self.evidence.case.target):
            return False
        dataset, run = self.dataset, self.evidence.run
        if dataset.has_metric_goal:
            scores = self.evidence.chain.survey.scores
            return not scores or scores.values.get(run.target.id, -math.inf) < goals.value_in(goal)
        if not (outputs := run.trial.outputs):
            return True
        expected = run.trial.band.expected
        return bool(expected.keys() - outputs.keys()) or not goals.meets(goal, outputs, expected, dataset.reading)

    @property
    def goal(self) -> str | None:
        """The user's goal, if that decides what is a fix. One that the faulty engine meets too cannot."""
        is_fault = self.evidence.run.broken and self.cause not in ("calibration", "precision")
        return None if is_fault and not self.misses_goal else self.evidence.case.target

    @functools.cached_property
    def pairs_at_fault(self) -> ByPairs | None:
        """The graph's Q/DQ pairs, if they are the cause and the graph gives its source's answer without them."""
        pairs = self.quantization
        if self.cause not in ("quantization", "calibration") or not isinstance(pairs, ByPairs):
            return None
        if self.stage != "conversion":
            return pairs
        in_float, of_source = pairs.evaluator.reference.run(self.feeds), self.evidence.trial.outputs
        return None if harm_of(in_float, of_source, self.dataset.reading, self.evidence.case.target) else pairs

    def has_builds_beyond(self, reserve: int) -> bool:
        """Whether more than `reserve` builds of the budget are left."""
        return self.builds < self.evidence.case.budget - reserve

    def engine_of(self, model: ir.Model, options: BuildOptions) -> Engine:
        """Builds an engine, and counts it against the budget. Raises BudgetSpent."""
        if self.builds >= self.evidence.case.budget:
            raise BudgetSpent
        self.builds += 1
        return self.build.runner.build(model, options)
