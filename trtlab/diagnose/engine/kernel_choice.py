"""The builder chooses kernels by timing them, and only some builds get the one that is wrong."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import replace

from trtlab import thresholds
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.result import Cause, Finding
from trtlab.targets.runner import EngineFailure
from trtlab.targets.tensorrt.kernels import Difference, differences

_MOST_NAMED = 3


def explain(evidence: Evidence) -> Diagnosis:
    """Builds the model again, and blames the choice of kernels if such a build is right."""
    build = evidence.searched_build
    trial = evidence.trial
    if trial.failure:
        return Diagnosis()
    band = evidence.reference.band(trial.feeds, build.numerics)
    with suppress(EngineFailure):
        for _ in range(thresholds.KERNEL_CHOICE_BUILDS):
            with closing(build.runner.build(build.graph, build.options.timed_anew())) as again:
                if band.judge(again.run(trial.feeds)).inside:
                    finding = _finding(evidence, differences(build.engine.summary, again.summary))
                    return Diagnosis(finding, ["The same model, built again with the same settings, is right."])
        return Diagnosis(
            experiments=[f"{thresholds.KERNEL_CHOICE_BUILDS} more builds of the whole model are wrong too."]
        )
    return Diagnosis()


def _finding(evidence: Evidence, changed: list[Difference]) -> Finding:
    summary = "One build of the model is wrong, and another with the same settings is right."
    if changed:
        summary += f" The builder chose other kernels for {len(changed)} of its layers."
    nodes = {node.name: node for node in evidence.searched_build.graph.graph}
    culprits = [
        replace(evidence.culprit(nodes[item.first.nodes[0]], cause="nondeterminism"), layer=str(item))
        for item in changed
        if item.first.nodes and item.first.nodes[0] in nodes
    ]
    return Finding("tensorrt", Cause("nondeterminism", "reproduced", summary), culprits[:_MOST_NAMED])
