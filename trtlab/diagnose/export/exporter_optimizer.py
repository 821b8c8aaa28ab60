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
    """Stands where a builder does, so that the search can narrow down the optimiser's fault."""

    def build(self, model: ir.Model, options: BuildOptions) -> Session:
        """The optimised graph, ready to run as it is."""
        from onnxscript import optimizer

        optimized = model.clone()
        optimizer.optimize_ir(optimized)
        return Session(optimized, "ORT_DISABLE_ALL")


def explain(evidence: Evidence) -> Diagnosis:
    """Proved by the graph from before the optimiser being right."""
    from trtlab.export.exporter import export

    trial = evidence.trial
    assert evidence.model.torch is not None
    exported = evidence.model.torch.exported
    plain = exported.unoptimized
    if exported.exporter == "legacy" and evidence.case.exporter_optimizer:
        with suppress(ExportError):
            case = replace(evidence.case, exporter="legacy", exporter_optimizer=False)
            plain = export(evidence.model.torch.model, evidence.samples.first, case).model
    if plain is None:
        return Diagnosis()
    if not Band.of(plain, trial.feeds, ON_CPU).judge(trial.outputs).inside:
        return Diagnosis(experiments=["Before the exporter's optimiser, the graph is already wrong."])
    prober = Prober(Optimizer(), plain, trial.feeds, BuildOptions(ON_CPU), 10 * evidence.case.budget)
    faults = Search(prober, expose=False).run() if exported.exporter == "dynamo" else []
    nodes = [node for fault in faults for node in fault.nodes if node.op_type != "Constant"]
    around = f" It goes wrong on {', '.join(dict.fromkeys(node.op_type for node in nodes))}." if nodes else ""
    option = "optimize=False" if exported.exporter == "dynamo" else "do_constant_folding=False"
    summary = f"The graph is right until the exporter's optimiser rewrites it.{around}"
    cause = Cause("exporter-optimizer", "cured", summary, {"Python": f"torch.onnx.export(..., {option})"})
    finding = Finding("export", cause, [evidence.culprit(node, cause=cause.id) for node in nodes[:3]])
    return Diagnosis(finding, ["Before the exporter's optimiser, the graph is right."], prober, faults)
