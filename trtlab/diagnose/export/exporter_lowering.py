"""The exporter translated a PyTorch operator into ONNX that computes something else."""

from __future__ import annotations

from trtlab.base.numerics import ON_CPU
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.graph import cut, walk
from trtlab.numerics.band import Band
from trtlab.numerics.pattern import pattern_of
from trtlab.result import Cause, Finding

# These only pass a result on, so they are not named as culprits.
_PLUMBING = ("Identity", "Constant", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Shape")


def explain(evidence: Evidence) -> Diagnosis:
    """Compares PyTorch's inner tensors with the graph's, and blames the nodes that compute the first to differ."""
    from trtlab.export.intermediates import intermediates

    feeds = evidence.trial.feeds
    assert evidence.model.torch is not None
    exported = evidence.model.torch.exported
    graph = exported.unoptimized or exported.model
    in_torch, calls = intermediates(evidence.model.torch.model, exported.program, graph, feeds)
    band = Band.of(cut.with_outputs(graph, list(in_torch)), feeds, ON_CPU)
    wrong = {item.output for item in band.judge(in_torch).comparisons if item.level == "outside"}
    first = next((name for name in in_torch if name in wrong), None)
    summary = "The exported graph differs from PyTorch before any optimisation."
    if first is None:
        return Diagnosis(Finding("export", Cause("exporter-lowering", "suspected", summary)))
    # Everything that the first wrong tensor needs, back to tensors that were seen to be right.
    nodes = walk.ancestors(graph.graph, [first], in_torch.keys() - wrong)
    data = walk.data_dependent(graph.graph)
    on_data = [node for node in nodes if any(value.name in data for value in node.outputs)]
    working = [node for node in on_data if node.op_type not in _PLUMBING] or nodes[-1:]
    call = calls.get(first)
    operator = f"PyTorch's {call.operator}" if call else "one module"
    experiment = f"PyTorch's and the graph's tensors agree up to {operator}, and diverge there."
    pattern = pattern_of(in_torch[first], band.expected[first], band.allowed()[first])
    ops = ", ".join(dict.fromkeys(node.op_type for node in working))
    summary = f"The exporter translates {operator} into {ops}, which computes something else."
    culprits = [evidence.culprit(node, cause="exporter-lowering", pattern=pattern) for node in working[-3:]]
    finding = Finding("export", Cause("exporter-lowering", "reproduced", summary), culprits)
    return Diagnosis(finding, [experiment], call=call)
