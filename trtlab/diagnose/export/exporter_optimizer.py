"""The exporter lowered the model rightly, and its optimiser then changed the result."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from trtlab.base.numerics import ON_CPU
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.search.narrowing import Search
from trtlab.diagnose.search.probe import Prober
from trtlab.errors import ExportError
from trtlab.numerics.band import Band
from trtlab.result import Cause, Finding
from trtlab.targets.ort import Session
from trtlab.targets.runner import BuildOptions


class Optimizer:
    """The exporter's optimiser as a `Builder`, so that the search can narrow down its fault."""

    def build(self, model: ir.Model, options: BuildOptions) -> Session:
        """Optimises a copy of the graph, and returns a session that runs it without further optimisation."""
        from onnxscript import optimizer

        optimized = model.clone()
        optimizer.optimize_ir(optimized)
        return Session(optimized, "ORT_DISABLE_ALL")


def explain(evidence: Evidence) -> Diagnosis:
    """Blames the optimiser if the graph from before it is right, and searches for the nodes that it spoils."""
    from trtlab.export.exporter import export

    trial = evidence.trial
    assert evidence.model.torch is not None
    exported = evidence.model.torch.exported
    unoptimized = exported.unoptimized
    if exported.exporter == "legacy" and evidence.case.exporter_optimizer:
        with suppress(ExportError):
            case = replace(evidence.case, exporter="legacy", exporter_optimizer=False)
            unoptimized = export(evidence.model.torch.model, evidence.samples.first, case).model
    if unoptimized is None:
        return Diagnosis()
    if not Band.of(unoptimized, trial.feeds, ON_CPU).judge(trial.outputs).inside:
        return Diagnosis(experiments=["Before the exporter's optimiser, the graph is already wrong."])
    prober = Prober(Optimizer(), unoptimized, trial.feeds, BuildOptions(ON_CPU), 10 * evidence.case.budget)
    if exported.exporter == "dynamo":
        faults = Search(prober, expose=False).run()
        option = "optimize=False"
    else:
        faults = []
        option = "do_constant_folding=False"
    nodes = [node for fault in faults for node in fault.nodes if node.op_type != "Constant"]
    summary = "The graph is right until the exporter's optimiser rewrites it."
    if nodes:
        ops = ", ".join(dict.fromkeys(node.op_type for node in nodes))
        summary += f" It goes wrong on {ops}."
    cause = Cause("exporter-optimizer", "cured", summary, {"Python": f"torch.onnx.export(..., {option})"})
    finding = Finding("export", cause, [evidence.culprit(node, cause=cause.id) for node in nodes[:3]])
    return Diagnosis(finding, ["Before the exporter's optimiser, the graph is right."], prober, faults)
