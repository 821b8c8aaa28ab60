"""What a cause has to work with, and what it leaves for the reproducer and the fix."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from trtlab.chain import Chain, Trial
from trtlab.diagnose.probe import Prober
from trtlab.diagnose.search import Fault
from trtlab.discover import modules_of
from trtlab.graph import provenance, walk
from trtlab.result import Cause, Culprit, Finding, Link, Result
from trtlab.runners.contract import Engine, Runner
from trtlab.subject import Subject


@dataclass
class Evidence:
    subject: Subject
    result: Result
    chain: Chain
    runner: Runner
    link: Link
    engine: Engine | None
    # Set by a cause that searched the graph: the means it used, and the smallest failing pieces.
    prober: Prober | None = None
    faults: list[Fault] = field(default_factory=list)
    # The optimiser passes to blame, or the PyTorch call that was lowered wrongly.
    passes: list[str] = field(default_factory=list)
    call: Any = None
    # Why the difference may be no fault at all, and what would settle that.
    doubt: str | None = None
    # Told of the first wrong result that the search pins down, before it goes on.
    on_fault: Callable[[Fault], None] | None = None

    @property
    def trial(self) -> Trial:
        return self.chain.worst[self.link.backend]

    def log(self, experiment: str) -> None:
        self.result.experiments.append(experiment)

    def culprit(self, node: ir.Node, **details: Any) -> Culprit:
        layers = self.result.engine.layers if self.result.engine and self.link.stage == "tensorrt" else []
        layer = next((layer for layer in layers if node.name in layer.nodes), None)
        producers = (value.producer() for value in walk.reads(node))
        return Culprit(
            walk.name_of(node),
            node.op_type,
            provenance.module_of(node),
            provenance.source_of(node),
            provenance.attributes_of(node),
            layer=f"{layer.name} ({layer.kind}), with {', '.join(layer.nodes)}" if layer else None,
            before=_ops(producer for producer in producers if producer is not None),
            after=_ops(node.successors()),
            **details,
        )


def explain(evidence: Evidence) -> Finding:
    """The first cause that an experiment proves, or else the first that is suspected."""
    suspected = None
    for module in modules_of("trtlab.diagnose.causes"):
        if evidence.link.backend in module.BACKENDS and (finding := module.explain(evidence)):
            if finding.cause.proof != "suspected":
                return finding
            suspected = suspected or finding
    unknown = Cause("unknown", "suspected", "No experiment recreated or removed the fault.")
    return suspected or Finding(evidence.link.stage, unknown)


def _ops(nodes: Iterable[ir.Node]) -> list[str]:
    return [node.op_type for node in dict.fromkeys(nodes) if node.op_type != "Constant"][:4]
