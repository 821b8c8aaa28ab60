"""The graph's own Q/DQ pairs ruin its answer, whichever engine runs it."""

from __future__ import annotations

import copy
from dataclasses import replace

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.diagnose.graph import graph_rewrite
from trtlab.graph import quantizers
from trtlab.result import Cause, Finding


def explain(evidence: Evidence) -> Diagnosis:
    """Blames the scales if they cost more than well-fitted ones would, and otherwise the format."""
    formats = quantizers.formats_in(evidence.model.graph)
    if not formats or not (evidence.target.counts_only_harm or evidence.model.adds_quantizer):
        return Diagnosis()
    if evidence.run.state != "outside":
        summary = (
            f"{formats[-1].label} has too few levels for this model, although its scales fit. "
            "Leave the costliest layers in float; --fix finds them."
        )
        experiment = "With the noise of well-fitted scales in the place of each pair, the error is as large."
        return Diagnosis(Finding("conversion", Cause("quantization", "reproduced", summary)), [experiment])
    against_float = copy.copy(evidence)
    against_float.model = evidence.model.with_float_source()
    located = graph_rewrite.explain(against_float)
    if located.finding is None or located.finding.cause.id in ("calibration", "quantization"):
        return located
    summary = "The Q/DQ scales cost far more than well-fitted ones would. Calibrate on samples like the real ones."
    return replace(located, finding=Finding("conversion", Cause("calibration", "suspected", summary)))
