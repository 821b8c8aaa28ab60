"""The exporter lowered the model rightly, and its optimiser then changed the result."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from trtlab.compare.band import Band
from trtlab.diagnose.evidence import Evidence
from trtlab.diagnose.probe import Prober
from trtlab.diagnose.search import Search
from trtlab.errors import ExportError
from trtlab.result import Cause, Finding
from trtlab.runners.contract import BuildOptions
from trtlab.runners.ort import Session

BACKENDS = ("torch",)
ORDER = 30


class Optimizer:
    def build(self, model: ir.Model, options: BuildOptions) -> Session:
        from onnxscript import optimizer

        optimized = model.clone()
        optimizer.optimize_ir(optimized)
        return Session(optimized, "ORT_DISABLE_ALL")


def explain(evidence: Evidence) -> Finding | None:
    from trtlab.export.exporter import export

    subject, trial = evidence.subject, evidence.trial
    assert subject.torch is not None
    exported = subject.torch.exported
    plain = exported.unoptimized
    if exported.exporter == "legacy" and subject.case.exporter_optimizer:
        with suppress(ExportError):
            case = replace(subject.case, exporter="legacy", exporter_optimizer=False)
            plain = export(subject.torch.model, subject.samples.first, case).model
    if plain is None:
        return None
    right = Band.of(plain, trial.feeds).judge(trial.outputs, tf32=False).inside
    evidence.log(f"Before the exporter's optimiser, the graph is {'right' if right else 'already wrong'}.")
    if not right:
        return None
    if exported.exporter == "dynamo":
        evidence.prober = Prober(Optimizer(), plain, trial.feeds, BuildOptions(tf32=False), 10 * subject.case.budget)
        evidence.faults = Search(evidence.prober, expose=False).run()
    nodes = [node for fault in evidence.faults for node in fault.nodes if node.op_type != "Constant"]
    around = f" It goes wrong on {', '.join(dict.fromkeys(node.op_type for node in nodes))}." * bool(nodes)
    option = "optimize=False" if exported.exporter == "dynamo" else "do_constant_folding=False"
    summary = f"The graph is right until the exporter's optimiser rewrites it.{around}"
    cause = Cause("exporter-optimizer", "cured", summary, {"Python": f"torch.onnx.export(..., {option})"})
    return Finding("export", cause, [evidence.culprit(node, cause=cause.id) for node in nodes[:3]])
