"""The list of causes, and the order in which they are tried."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from trtlab.check.chain import Run
from trtlab.diagnose.caller import (
    calling_code,
    final_result,
    ignored_input,
    slight_mistake,
    stale_buffer,
    stretched_output,
    torn_buffer,
    unexplained_outputs,
    unwritten_output,
    watched_input,
    watched_rest,
    watched_sequence,
)
from trtlab.diagnose.engine import (
    failure,
    inherited,
    inner_tensors,
    kernel_choice,
    nodes,
    operator_variant,
    stale_engine,
    training_graph,
)
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.export import exporter_lowering, exporter_optimizer, narrowed_constant, pytorch_itself, train_mode
from trtlab.diagnose.graph import baked_trace, graph_rewrite, ort_optimizer
from trtlab.diagnose.precision import bad_calibration, int8_layers, lost_digits, overflow, qdq_scales
from trtlab.result import ENGINE_STAGES, SOURCE_STAGES, Cause, Finding, Stage
from trtlab.targets.target import Capability


@dataclass(frozen=True)
class Experiment:
    """Tests one cause, on a broken run at one of `stages` whose target has the capability that it `needs`."""

    explain: Callable[[Evidence], Diagnosis]
    stages: Collection[Stage]
    needs: Capability = Capability.NONE
    # Whether it explains outputs that harm the answer, and not those that are outside their band.
    of_harm: bool = False
    # A target that can do any of this rules the cause out by itself.
    unless: Capability = Capability.NONE

    def suits(self, run: Run) -> bool:
        """Returns whether the experiment can be made for that run."""
        is_able = run.target.can(self.needs) and not run.target.capabilities & self.unless
        return self.of_harm == (run.harm is not None) and run.stage in self.stages and is_able


_FRESH: tuple[Stage, ...] = ("tensorrt",)
_USERS: tuple[Stage, ...] = ("engine-file", "caller")

# A cheap, narrow test comes before a search.
CAUSES = (
    Experiment(qdq_scales.explain, ["conversion"], of_harm=True),
    Experiment(lost_digits.explain, ["conversion", *ENGINE_STAGES], of_harm=True),
    Experiment(train_mode.explain, ["pytorch"]),
    Experiment(pytorch_itself.explain, ["pytorch", *SOURCE_STAGES]),
    Experiment(baked_trace.explain, SOURCE_STAGES),
    Experiment(graph_rewrite.explain, ["conversion"]),
    Experiment(narrowed_constant.explain, ["export"]),
    Experiment(exporter_optimizer.explain, ["export"]),
    Experiment(exporter_lowering.explain, ["export"]),
    Experiment(ort_optimizer.explain, ["onnxruntime"], Capability.RUN_CUT_GRAPH),
    Experiment(watched_sequence.explain, ["caller"], Capability.SHOW_CALLS),
    Experiment(watched_input.explain, ["caller"], Capability.SHOW_CALLS),
    Experiment(watched_input.explain_race, ["caller"], Capability.SHOW_CALLS),
    Experiment(slight_mistake.explain, ["caller"], unless=Capability.SHOW_CALLS),
    Experiment(inherited.explain, _USERS),
    Experiment(training_graph.explain, _FRESH, Capability.RUN_CUT_GRAPH),
    Experiment(overflow.explain, ENGINE_STAGES),
    Experiment(bad_calibration.explain, ENGINE_STAGES),
    Experiment(int8_layers.explain, ENGINE_STAGES),
    Experiment(inner_tensors.explain, _FRESH, Capability.SHOW_INNER_TENSORS),
    Experiment(nodes.explain, _FRESH, Capability.RUN_CUT_GRAPH),
    Experiment(failure.explain, _FRESH),
    Experiment(kernel_choice.explain, _FRESH, Capability.REBUILD),
    Experiment(stale_buffer.explain, ["caller"]),
    Experiment(torn_buffer.explain, ["caller"]),
    Experiment(ignored_input.explain, _USERS),
    Experiment(stretched_output.explain, ["caller"]),
    Experiment(calling_code.explain, ["caller"], unless=Capability.SHOW_CALLS),
    Experiment(bad_calibration.guess, _USERS),
    Experiment(stale_engine.explain, ["engine-file"]),
    Experiment(operator_variant.explain, _USERS),
    # After the operators' variants, since an overflow or a wrong padding also gives zeros.
    Experiment(unwritten_output.explain, ["caller"]),
    Experiment(watched_rest.explain, ["caller"]),
    Experiment(unexplained_outputs.explain, ["caller"], unless=Capability.SHOW_CALLS),
)
# The others need the outputs' values, which a picture or a list of boxes has lost.
_OF_FINAL_RESULTS = (Experiment(final_result.explain, ["caller"]), *(item for item in CAUSES if item.of_harm))


def explain(evidence: Evidence) -> Diagnosis:
    """Returns the first cause that is proved, or else the first that is suspected, with all experiments made."""
    tried: list[Diagnosis] = []
    for experiment in _OF_FINAL_RESULTS if evidence.target.is_final else CAUSES:
        if experiment.suits(evidence.run):
            tried.append(experiment.explain(evidence))
            if tried[-1].is_proven:
                break
    unknown = Cause("unknown", "suspected", "No experiment recreated or removed the fault.")
    proven = [item for item in tried if item.is_proven]
    suspected = [item for item in tried if item.finding]
    best = next(iter(proven + suspected), Diagnosis(Finding(evidence.run.stage, unknown)))
    return replace(
        best,
        finding=best.finding and _with_input_names(best.finding, evidence),
        experiments=[line for item in tried for line in item.experiments],
        node_errors=[error for item in tried for error in item.node_errors],
        tensors={name: group for item in tried for name, group in item.tensors.items()},
        doubt=next((item.doubt for item in tried if item.doubt), None),
    )


def _with_input_names(finding: Finding, evidence: Evidence) -> Finding:
    """Returns the finding with "input 2" called by its name. The numbered summary is kept for a private page."""
    names = {f"input {number}": f"input {name}" for number, name in enumerate(evidence.trial.feeds, 1)}
    if evidence.case.private or len(names) < 2:
        return finding
    cause = finding.cause
    summary = re.sub(r"(?<!the )\binput \d+\b", lambda found: names.get(found[0], found[0]), cause.summary)
    if summary == cause.summary:
        return finding
    return replace(finding, cause=replace(cause, summary=summary, without_names=cause.summary))
