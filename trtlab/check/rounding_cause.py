"""Names what rounded outputs that differ from the reference and are inside the band."""

from __future__ import annotations

from trtlab.check.chain import Run
from trtlab.check.number_format import PRINTED
from trtlab.result import Cause
from trtlab.subject.calibration import Calibration
from trtlab.subject.reference import Reference

_CONFIRMED = " In plain FP32 the difference is gone."


def rounding_cause(
    run: Run, plain: Run | None, reference: Reference, calibration: Calibration | None, quantized_as: str
) -> Cause:
    """Returns the cause of a run's rounding. `plain` is the same engine in plain FP32, if it was run so.

    `quantized_as` names the coarsest format of the graph's Q/DQ nodes.
    """
    is_gone_in_fp32 = plain is not None and plain.is_right
    confirmed = _CONFIRMED if plain and is_gone_in_fp32 and plain.state != "tie" else ""
    if run.state == "tie":
        summary = (
            "Scores that are nearly equal change places or cross a threshold under rounding, and the choice flips."
        )
        return Cause("tie", "cured" if confirmed else "reproduced", summary + confirmed)
    facts = run.trial.band.facts
    narrowest = run.rounded_by or facts.precision.replace("fp32", "tf32")
    if narrowest == PRINTED:
        summary = (
            "Printing lost more digits than the engine does, so a small fault could hide. Save them with numpy.save."
        )
        return Cause(PRINTED, "reproduced", summary)
    if calibration and _shows_int8(run, reference):
        return Cause("int8", "cured" if is_gone_in_fp32 else "reproduced", calibration.fair_cost + confirmed)
    if facts.quantizes:
        summary = "The least rounding can tip a value to the next step of a Q/DQ pair, and later layers feel that."
        return Cause(quantized_as, "reproduced", f"{summary} Emulating it on the CPU gives errors of this size.")
    how = f"{narrowest.upper()} keeps few digits"
    if narrowest == "tf32":
        how = "TF32, TensorRT's default for FP32 products, keeps 10 bits of each operand"
    summary = f"{how}. Emulating that on the CPU gives errors of this size.{confirmed}"
    if run.target.numerics.int8:
        summary += " INT8 left no trace: the builder may keep every layer in float."
    if run.stage == "forecast":
        return Cause(narrowest, "reproduced", f"{how}. A real engine rounds in another order, and errs about as much.")
    return Cause(narrowest, "cured" if is_gone_in_fp32 else "suspected", summary)


def _shows_int8(run: Run, reference: Reference) -> bool:
    """Returns whether the outputs are coarser than an engine without INT8 gives."""
    numerics = run.target.numerics
    if not numerics.int8 or reference.lack:
        return False
    trial = run.trial
    return not reference.band(trial.feeds, numerics.without_int8()).judge(trial.outputs, trial.slack).inside
