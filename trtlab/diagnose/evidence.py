"""What a cause has to work with, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.check.builds import Build
from trtlab.check.chain import Chain, Run, Trial
from trtlab.check.subject import Subject
from trtlab.diagnose.search.narrowing import Fault, OnFault
from trtlab.diagnose.search.probe import Prober
from trtlab.graph import provenance, walk
from trtlab.result import Culprit, Finding, NodeError
from trtlab.targets.runner import Engine, EngineFailure

if TYPE_CHECKING:
    from trtlab.export.intermediates import Call


@dataclass(frozen=True)
class Evidence:
    """A run that is to be explained, and all that was seen beside it."""

    subject: Subject
    chain: Chain
    run: Run
    # The TensorRT to experiment with: the run's own, where it has one.
    build: Build
    # Told of the first wrong result that a search pins down, before it goes on.
    on_fault: OnFault | None = None
    # Told of the narrowest finding so far, which is kept in case the run is stopped.
    on_finding: Callable[[Finding], None] = lambda finding: None

    @property
    def trial(self) -> Trial:
        """The run's worst sample."""
        return self.run.trial

    @property
    def engine(self) -> Engine | None:
        """The fresh engine, if one was built."""
        outcome = self.build.outcome
        return None if isinstance(outcome, EngineFailure) else outcome

    @property
    def strict(self) -> Run | None:
        """The same TensorRT in plain FP32, if it was run so."""
        return self.chain.strict_of(self.build)

    @property
    def searched_build(self) -> Build:
        """Without TF32 the band is a thousand times narrower, so a search goes there if the fault shows there."""
        shows = self.strict is not None and self.strict.state == "outside" and self.build.facts.precision == "fp32"
        return self.build.plain if shows or self.run is self.strict else self.build

    def culprit(self, node: ir.Node, **details: Any) -> Culprit:
        """Describes a guilty node. `details` are further fields of Culprit."""
        engine = self.engine if self.run.backend.kind in ("tensorrt", "strict") else None
        layer = next((layer for layer in engine.summary.layers if node.name in layer.nodes), None) if engine else None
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


@dataclass(frozen=True)
class Diagnosis:
    """What a cause found. With no `finding` it was ruled out, by its `experiments` if it made any."""

    finding: Finding | None = None
    experiments: Sequence[str] = ()
    # From a cause that searched the graph: the means it used, the smallest failing pieces, and each node's error.
    prober: Prober | None = None
    faults: Sequence[Fault] = ()
    node_errors: Sequence[NodeError] = ()
    # For the page, by the name that they are stored under.
    tensors: Mapping[str, Tensors] = field(default_factory=dict)
    # The optimiser passes to blame, or the PyTorch call that was lowered wrongly.
    passes: Sequence[str] = ()
    call: Call | None = None
    # Why the difference may be no fault at all, and what would settle that.
    doubt: str | None = None
    # The run only repeats an earlier one's fault.
    inherited: bool = False


def _ops(nodes: Iterable[ir.Node]) -> list[str]:
    return [node.op_type for node in dict.fromkeys(nodes) if node.op_type != "Constant"][:4]
