"""An engine that cannot be searched here computed a variant of one operator."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.background import side_by_side
from trtlab.base.progress import counted, say
from trtlab.base.tensors import is_float
from trtlab.check.trial import Trial
from trtlab.cpu.trace import Trace
from trtlab.diagnose.engine.variant_run import VariantRun
from trtlab.diagnose.engine.variants import Variant, variants_of
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.graph import walk
from trtlab.graph.edit import replace_nodes
from trtlab.graph.hazards import hazards_in
from trtlab.numerics import chance, replay
from trtlab.numerics.emulation import GraphFacts
from trtlab.result import Cause, Finding

_MOST_REPLAYS = 300
# The nodes of a group that is no larger are also tried one by one.
_TRIED_ALONE = 6
_Candidate = tuple[list[ir.Node], Variant]


def explain(evidence: Evidence) -> Diagnosis:
    """Replays the model with each variant in a node's place, and names the one that gives the user's output."""
    trial = evidence.trial
    numerics = evidence.target.numerics
    if trial.failure or evidence.reference.is_torch:
        return Diagnosis()
    say("replaying variants of each operator")
    graph = evidence.reference.facts(numerics).engine.model
    fitting: list[_Candidate] = []
    fitting_op = None
    tried = 0
    lucky = False
    for (nodes, variant), is_near in _screened(graph, trial):
        if nodes[0].op_type == fitting_op:
            continue
        tried += 1
        if not is_near:
            continue
        changed = replace_nodes(graph, [walk.name_of(node) for node in nodes], variant.rule, infer=False)
        band = evidence.reference.band_of(GraphFacts(changed), trial.feeds, numerics) if changed else None
        if band and replay.recreates(band, trial.outputs, trial.band.expected, trial.slack):
            fitting.append((nodes, variant))
            fitting_op = nodes[0].op_type
            # An overflow is no guess: it changes the result only where this input's values do leave the range.
            foreseen = variant.cause == "range" and all(is_float(a) and a.size > 1 for a in trial.outputs.values())
            lucky = not foreseen and chance.could_be_chance(trial.band, trial.outputs, tried, trial.slack)
            # Only a coarse output is likely to fit another operator's variant too, so only then is one sought.
            if lucky or len(fitting) > 1 or not chance.is_coarse(trial.outputs):
                break
    if not fitting:
        line = f"No variant of an operator recreates your output; {tried} were tried."
        return Diagnosis(experiments=[line] if tried > 1 else [])
    experiments = [
        f"Replayed on the reference, {nodes[0].op_type} with {variant.words} gives your output within the band."
        for nodes, variant in fitting
    ]
    return Diagnosis(_finding(evidence, *fitting[0], sure=not lucky and len(fitting) == 1), experiments)


def _screened(graph: ir.Model, trial: Trial) -> Iterable[tuple[_Candidate, bool]]:
    """Yields each candidate, and whether a run of it comes near the wrong output. Of equal ones, the first is run."""
    trace = Trace(graph, trial.feeds)
    right = trial.band.expected
    gap = replay.distance(trial.outputs, right)
    candidates = list(itertools.islice(_candidates(graph, trace.shapes), _MOST_REPLAYS))

    def novel() -> Iterator[VariantRun | None]:
        seen = set()
        for nodes, variant in candidates:
            run = VariantRun(trace, nodes, variant.rule)
            yield run if run.effect and run.effect not in seen else None
            seen.add(run.effect)

    def comes_near(run: VariantRun | None) -> bool:
        outputs = run.outputs(list(right)) if run else None
        return outputs is not None and replay.distance(trial.outputs, outputs) <= thresholds.REPLAY_CLOSER * gap

    near = side_by_side(comes_near, novel(), trial.band.emulation.width)
    return counted(zip(candidates, near, strict=True), "replaying variants", len(candidates))


def _finding(evidence: Evidence, nodes: list[ir.Node], variant: Variant, sure: bool) -> Finding:
    op = nodes[0].op_type
    culprits = [evidence.culprit(node, cause=variant.cause, computed=variant.words) for node in nodes[:3]]
    if not sure:
        summary = f"Your output says too little to single out a cause, but {op} with {variant.words} gives it."
        return Finding(None, Cause(variant.cause, "suspected", summary), culprits)
    summary = f"Your engine computes {op} wrongly: it gives the result with {variant.words}."
    return Finding("tensorrt", Cause(variant.cause, "reproduced", summary), culprits)


def _candidates(graph: ir.Model, shapes: dict[str, tuple[int, ...]]) -> Iterator[_Candidate]:
    """Yields the nodes to replace, with a variant for them.

    A faulty kernel serves all the nodes that are alike, so those go together first, and rare kinds before common.
    """
    groups: dict[tuple[str, str], list[ir.Node]] = {}
    for node in graph.graph:
        if node.op_type != "Constant":
            groups.setdefault(walk.signature(node), []).append(node)
    suspicious = {hazard.node for hazard in hazards_in(graph)}
    ordered = sorted(
        groups.values(), key=lambda nodes: (nodes[0].name not in suspicious, nodes[0].op_type == "Conv", len(nodes))
    )
    alone = [[node] for nodes in ordered if 1 < len(nodes) <= _TRIED_ALONE for node in nodes]
    for nodes in ordered + alone:
        first = walk.operand(nodes[0], 0)
        shape = None if first is None else shapes.get(walk.name_of(first))
        for variant in variants_of(nodes[0], walk.opset(graph), shape):
            yield nodes, variant
