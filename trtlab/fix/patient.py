"""What a remedy is told, and what it proposes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.probe import BudgetSpent
from trtlab.result import Stage
from trtlab.runners.contract import BuildOptions, Engine
from trtlab.subject import Subject
from trtlab.tensors import Tensors


@dataclass(frozen=True)
class Candidate:
    summary: str
    # Each is None where it stays as it was.
    graph: ir.Model | None = None
    options: BuildOptions | None = None
    # Arguments for an ONNX Runtime session.
    session: dict[str, Any] = field(default_factory=dict)
    # What it has to equal, where that is not the model as given.
    reference: ir.Model | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    pytorch: str | None = None
    fp32_nodes: list[str] = field(default_factory=list)
    # It serves only inputs of the shapes that were searched on.
    static: bool = False


@dataclass
class Patient:
    evidence: Evidence
    stage: Stage | None
    cause: str | None
    # The names of the guilty nodes.
    culprits: list[str]
    tried: list[str] = field(default_factory=list)
    builds: int = 0

    @property
    def subject(self) -> Subject:
        return self.evidence.subject

    @property
    def feeds(self) -> Tensors:
        return self.evidence.trial.feeds

    @property
    def live(self) -> bool:
        return self.evidence.runner.can_run

    def build(self, model: ir.Model, options: BuildOptions) -> Engine:
        if self.builds >= self.subject.case.budget:
            raise BudgetSpent
        self.builds += 1
        return self.evidence.runner.build(model, options)
