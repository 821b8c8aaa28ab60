"""All values are in range, and the digits that the number format keeps are too few."""

from __future__ import annotations

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.result import Cause, Finding, Proof, Stage
from trtlab.tasks.harm import harm_of


def explain(evidence: Evidence) -> Diagnosis:
    """Proved if the engine is right in plain FP32, or if emulating the format on the CPU harms the answer too."""
    run = evidence.run
    band = evidence.trial.band
    name = run.rounded_by or band.facts.precision.replace("fp32", "tf32")
    name = "INT8" if band.arithmetic.steps else name.upper()
    plain = evidence.plain_fp32 if not run.is_users else None
    drawn = band.emulation.draw(band.arithmetic, 0)
    emulated = {output: drawn[output] for output in band.expected if output in drawn}
    is_reproduced = harm_of(emulated, band.expected, evidence.chain.reading, evidence.case.target) is not None
    experiments = [f"Emulated on the CPU, {name} {'changes the answer too' if is_reproduced else 'does less harm'}."]
    proof: Proof = "reproduced" if is_reproduced else "suspected"
    if plain and plain.is_right:
        proof = "cured"
        experiments.append("In plain FP32 the engine is right.")
    summary = (
        f"{name} keeps too few digits for this model. "
        "That is a limit of the format and no bug in TensorRT: keep the sensitive nodes in a wider one."
    )
    stage: Stage = "conversion" if run.stage == "conversion" else "tensorrt"
    return Diagnosis(Finding(stage, Cause("precision", proof, summary)), experiments)
