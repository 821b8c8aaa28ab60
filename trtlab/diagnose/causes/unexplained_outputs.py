"""Nothing fits the user's outputs: says what is known, and what to collect next."""

import numpy as np

from trtlab.diagnose.evidence import Evidence
from trtlab.result import Cause, Finding

BACKENDS = ("observed",)
ORDER = 90


def explain(evidence: Evidence) -> Finding:
    right = {link.backend for link in evidence.result.links if link.comparisons and not link.broken}
    summary = "No known mistake or operator fault recreates your output. "
    dump = "Dump the input buffer just before inference and give that as --input"
    trial = evidence.trial
    if any(np.array_equal(output, feed) for output in trial.outputs.values() for feed in trial.feeds.values()):
        summary = "Your output equals the input. Check which file you gave, and which buffer your code copies back."
        return Finding("caller", Cause("unknown", "suspected", summary))
    if not evidence.subject.samples.exact:
        evidence.doubt = f"trtlab resized or decoded the image itself, and your code may get other pixels. {dump}."
    if "engine-file" in right:
        return Finding(
            "caller",
            Cause(
                "unknown",
                "suspected",
                f"{summary}Your engine file is right here, so the calling code is wrong. {dump}.",
            ),
        )
    known = "A fresh engine is right here. " if "tensorrt" in right else ""
    return Finding(
        None,
        Cause(
            "unknown",
            "suspected",
            f"{summary}{known}{dump}. Then run your engine on it with "
            "`trtexec --loadEngine --loadInputs --exportOutput` "
            "and give that as --observed: if it is right, the calling code is at fault; if not, the engine is.",
        ),
    )
