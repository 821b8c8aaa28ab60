"""Nothing fits the user's outputs: says what is known, and what to collect next."""

import numpy as np

from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.result import Cause, Finding


def explain(evidence: Evidence) -> Diagnosis:
    """Always a finding, and never more than suspected."""
    trial, right = evidence.trial, {run.backend.kind for run in evidence.chain.runs if run.is_right}
    if any(np.array_equal(output, feed) for output in trial.outputs.values() for feed in trial.feeds.values()):
        summary = "Your output equals the input. Check which file you gave, and which buffer your code copies back."
        return Diagnosis(Finding("caller", Cause("unknown", "suspected", summary)))
    summary = "No known mistake or operator fault recreates your output. "
    dump = "Dump the input buffer just before inference and give that as --input"
    if "engine-file" in right:
        summary += f"Your engine file is right here, so the calling code is wrong. {dump}."
    else:
        summary += "A fresh engine is right here. " if "tensorrt" in right else ""
        summary += (
            f"{dump}. Then run your engine on it with `trtexec --loadEngine --loadInputs --exportOutput` "
            "and give that as --observed: if it is right, the calling code is at fault; if not, the engine is."
        )
    finding = Finding("caller" if "engine-file" in right else None, Cause("unknown", "suspected", summary))
    doubt = f"trtlab resized or decoded the image itself, and your code may get other pixels. {dump}."
    return Diagnosis(finding, doubt=None if evidence.subject.samples.exact else doubt)
