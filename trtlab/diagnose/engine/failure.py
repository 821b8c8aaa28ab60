"""The builder refuses the model, or the engine crashes or hangs, and no piece of the graph showed that."""

from __future__ import annotations

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.graph.nms_plugins import needs_plugin
from trtlab.result import Cause, Finding

_VERBS = {"crash": "crashes", "hang": "hangs"}


def explain(evidence: Evidence) -> Diagnosis:
    """Reports the failure as it is, with the nodes that its message names."""
    failure = evidence.trial.failure
    if failure is None:
        return Diagnosis()
    named = [node for node in evidence.build.graph.graph.all_nodes() if node.name in failure.nodes][:3]
    ops = ", ".join(dict.fromkeys(node.op_type for node in named))
    where = f" at {ops}" if named else ""
    kind = failure.kind if failure.kind in _VERBS else "unsupported"
    summary = f"{evidence.target.name} {_VERBS.get(kind, 'refuses the model')}{where}."
    if any(map(needs_plugin, named)):
        summary += " A custom operator needs its plugin: pass it with --plugin."
    cause = Cause(kind, "reproduced" if named else "suspected", summary)
    return Diagnosis(Finding("tensorrt", cause, [evidence.culprit(node, cause=kind) for node in named]))
