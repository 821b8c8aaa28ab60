"""All values are in range, and the digits that the number format keeps are too few."""

from __future__ import annotations

from trtlab.base.tensors import Tensors
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.precision.origins import origins_of_digits
from trtlab.diagnose.precision.widening import Widening, with_margin
from trtlab.errors import InputError
from trtlab.numerics.emulation import GraphFacts
from trtlab.numerics.half_arithmetic import HalfArithmetic
from trtlab.result import Cause, Finding, Proof, Stage
from trtlab.tasks.harm import harm_of

_NAMED = 3


def explain(evidence: Evidence) -> Diagnosis:
    """Names the first nodes whose digits matter.

    It is proved if the engine is right in plain FP32, or if emulating the format on the CPU harms the answer too.
    """
    run = evidence.run
    band = evidence.trial.band
    name = run.rounded_by or band.facts.precision.replace("fp32", "tf32")
    if band.arithmetic.steps:
        name = evidence.model.quantized_as
    name = name.upper()
    is_reproduced = harm_of(_emulated(evidence), band.expected, evidence.chain.reading, evidence.case.target)
    experiments = [f"Emulated on the CPU, {name} {'changes the answer too' if is_reproduced else 'does less harm'}."]
    proof: Proof = "reproduced" if is_reproduced else "suspected"
    plain = evidence.plain_fp32 if not run.is_users else None
    if plain and plain.is_right:
        proof = "cured"
        experiments.append("In plain FP32 the engine is right.")

    wide: list[str] = []
    if _is_plain_half(evidence):
        wide = Widening(evidence.model.graph, band.facts.precision, with_margin(evidence)).fewest() or []
    origins = origins_of_digits(evidence.model.graph, wide)[:_NAMED]
    sentences = [f"{name} keeps too few digits for this model."]
    if origins:
        sentences.append(f"They are lost at {' and at '.join(origin.words for origin in origins)}.")
        experiments.append(f"With only {len(wide)} of the nodes in FP32, from there on, the emulation is right.")
    sentences.append("That is a limit of the format and no bug in TensorRT: keep the sensitive nodes in a wider one.")
    stage: Stage = "conversion" if run.stage == "conversion" else evidence.engine_stage
    culprits = [origin.culprit(evidence, "precision") for origin in origins]
    finding = Finding(stage, Cause("precision", proof, " ".join(sentences)), culprits)
    return Diagnosis(finding, experiments, fp32_nodes=wide)


def _is_plain_half(evidence: Evidence) -> bool:
    """Returns whether the run is of an engine in half precision, with no quantiser, that the CPU can compute."""
    arithmetic = evidence.trial.band.arithmetic
    is_engine = evidence.run.stage != "conversion"
    return is_engine and arithmetic.halves and not arithmetic.steps and not evidence.reference.lack


def _emulated(evidence: Evidence) -> Tensors:
    """Returns the outputs that the number format gives on the CPU."""
    trial = evidence.trial
    band = trial.band
    if evidence.run.stage == "forecast":
        return trial.outputs
    if _is_plain_half(evidence) and isinstance(band.facts, GraphFacts):
        try:
            drawn = HalfArithmetic(band.facts.engine.model).run(trial.feeds)
        except InputError:  # an index went past the end
            drawn = {}
    else:
        drawn = band.emulation.draw(band.arithmetic, 0)
    return {output: drawn[output] for output in band.expected if output in drawn}
