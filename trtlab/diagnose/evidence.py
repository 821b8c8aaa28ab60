"""What a cause has to work with, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.check.chain import Chain, Run
from trtlab.diagnose.search.narrowing import Fault, OnFault
from trtlab.diagnose.search.probe import Prober
from trtlab.graph import provenance, walk
from trtlab.result import Culprit, Finding, NodeError, Stage
from trtlab.subject.subject import Subject
from trtlab.targets.build import Build
from trtlab.targets.target import Capability

if TYPE_CHECKING:
    from trtlab.export.intermediates import Call


class Evidence:
    """A broken run, and all that was seen beside it. Each cause is a function from this to a `Diagnosis`.

    Args:
        subject: The model, its samples and its reference.
        chain: All the runs.
        run: The one to explain.
        build: What to experiment with: the run's own build, where it has one.
    """

    def __init__(self, subject: Subject, chain: Chain, run: Run, build: Build) -> None:
        self.deployment = subject.deployment
        self.case = subject.case
        self.model = subject.model
        self.samples = subject.samples
        self.reference = subject.reference
        self.calibration = subject.calibration
        self.chain = chain
        self.run = run
        self.target = run.target
        # The run's worst sample.
        self.trial = run.trial
        self.build = build
        # Told of the first wrong result that a search pins down, before it goes on.
        self.on_fault: OnFault | None = None
        # Told of the narrowest finding so far, which is kept in case the run is stopped.
        self.on_finding: Callable[[Finding], None] = lambda finding: None

    @property
    def plain_fp32(self) -> Run | None:
        """The run of the same build in plain FP32, if one was made."""
        return self.chain.plain_fp32_of(self.build)

    @property
    def engine_stage(self) -> Stage:
        """The stage of a fault that any engine with these settings would have."""
        return "forecast" if self.run.stage == "forecast" else "tensorrt"

    @property
    def searched_build(self) -> Build:
        """The build to search. That is the one in plain FP32 if the fault shows there, as its band is far narrower."""
        plain = self.plain_fp32
        shows_in_plain = plain is not None and plain.state == "outside" and self.build.facts.precision == "fp32"
        if shows_in_plain or self.target.is_plain_fp32:
            return self.build.plain
        return self.build

    def culprit(self, node: ir.Node, **details: Any) -> Culprit:
        """Returns the Culprit for a node, with its module, source line and layer. `details` are further fields."""
        layers = self.target.layers if self.target.can(Capability.SHOW_LAYERS) else ()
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


@dataclass(frozen=True)
class Diagnosis:
    """What a cause found. With no `finding` it was ruled out, by its `experiments` if it made any."""

    finding: Finding | None = None
    experiments: Sequence[str] = ()
    # From a cause that searched the graph: its prober, the smallest failing pieces, and each node's error.
    prober: Prober | None = None
    faults: Sequence[Fault] = ()
    node_errors: Sequence[NodeError] = ()
    # For the page, by the name that they are stored under.
    tensors: Mapping[str, Tensors] = field(default_factory=dict)
    # The optimiser passes to blame, or the PyTorch call that was lowered wrongly.
    passes: Sequence[str] = ()
    call: Call | None = None
    # The nodes that were found to need FP32's digits.
    fp32_nodes: Sequence[str] = ()
    # Why the difference may be no fault at all, and what would settle that.
    doubt: str | None = None
    # The run only repeats an earlier one's fault.
    inherited: bool = False

    @property
    def is_proven(self) -> bool:
        """Whether it has a cause that an experiment reproduced or cured."""
        return self.finding is not None and self.finding.cause.proof != "suspected"


def _ops(nodes: Iterable[ir.Node]) -> list[str]:
    """Returns the operators of the first few nodes that are not constants."""
    return [node.op_type for node in dict.fromkeys(nodes) if node.op_type != "Constant"][:4]
