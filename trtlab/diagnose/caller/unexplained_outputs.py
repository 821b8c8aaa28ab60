"""Nothing fits the user's outputs: says what was ruled out, and the one thing to collect next."""

import numpy as np

from trtlab.diagnose.caller import ignored_input, known_input, stale_buffer
from trtlab.diagnose.caller.doubt import dumps_of
from trtlab.diagnose.caller.mistakes.input_origin import picture_axis
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.formats import prepared
from trtlab.numerics.measure import deviation
from trtlab.numerics.pattern import pattern_of
from trtlab.result import Cause, Finding

_RUN_ENGINE = (
    f"Run your engine on the same input with trtexec, as {prepared.FOLDER}/{prepared.COMMANDS} in the result folder "
    "shows, and give its outputs as --observed: that tells the engine from the code that runs it."
)
_GIVE_ENGINE = "Give the engine file as --engine, where it can run: that tells whether it was built from this model."


def explain(evidence: Evidence) -> Diagnosis:
    """Returns a suspected finding, whatever the outputs are, since this is the last cause to be tried."""
    trial = evidence.trial
    right = {run.stage for run in evidence.chain.engines if run.is_right}
    if any(np.array_equal(output, feed) for output in trial.outputs.values() for feed in trial.feeds.values()):
        summary = "Your output equals the input. Check which file you gave, and which buffer your code copies back."
        return Diagnosis(Finding("caller", Cause("unknown", "suspected", summary)))
    rows = stale_buffer.suspect_rows(evidence)
    if rows:
        return rows
    has_picture = any(picture_axis(array) is not None for array in trial.feeds.values())
    mistakes = "layout, type, channel order, normalisation and resizing" if has_picture else "layout, type and scale"
    input_is_right = known_input.is_right(evidence, dumps_of(evidence))
    ruled_out = [
        f"the usual mistakes in the input's {mistakes}",
        "the usual misreadings of the output",
        "the known faults of operators",
    ]
    if input_is_right:
        ruled_out.append("your preprocessing, since the dumped input is right")
    if evidence.case.suspect:
        ruled_out.append("your own suspicion")
    summary = f"Nothing that was replayed gives your output. {_where(evidence)} Ruled out: {'; '.join(ruled_out)}. "
    if "engine-file" in right:
        summary += "Your engine file is right here, so the calling code is wrong. "
    elif "tensorrt" in right:
        summary += "A fresh engine is right here. "
    if evidence.calibration and not evidence.calibration.given:
        summary += "Give your INT8 cache as --calibration, to rule its scales out. "
    if not input_is_right:
        summary += known_input.DUMP_IT
    elif "engine-file" in right:
        summary += "Dump the output buffer's raw bytes straight after the stream is done, and give those as --observed."
    else:
        summary += _GIVE_ENGINE if evidence.deployment.run.environment else _RUN_ENGINE
    finding = Finding("caller" if "engine-file" in right else None, Cause("unknown", "suspected", summary))
    doubt = f"trtlab resized or decoded the image itself, and your code may get other pixels. {known_input.DUMP_IT}"
    return Diagnosis(finding, doubt=None if evidence.samples.exact or input_is_right else doubt)


def _where(evidence: Evidence) -> str:
    """Returns a sentence on where the values of the worst output differ."""
    trial = evidence.trial
    name = max(trial.judgement.comparisons, key=lambda item: item.ratio).output
    values = trial.outputs[name]
    expected = trial.band.expected[name]
    allowed = trial.band.allowed()[name]
    if values.shape != expected.shape:
        return pattern_of(values, expected, allowed)
    allowed = allowed + trial.slack.get(name, 0)
    wrong = deviation(values, expected) > allowed
    for padding in ignored_input.padded_positions(trial.feeds):
        if wrong.shape[:2] == padding.shape and wrong.any() and not wrong[~padding].any():
            return "Only the padded positions differ, which does no harm if your code leaves them out."
    return pattern_of(values, expected, allowed)
