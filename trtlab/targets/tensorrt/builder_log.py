"""Picks warnings and errors out of TensorRT's log, and says whether the well-known ones matter."""

import re

from trtlab.result import BuilderMessage, EngineSummary
from trtlab.targets.runner import EngineFailure

_LINE = re.compile(r"\[TRT\] \[([WEF])\] (.*)")
_MOST_MESSAGES = 40
_ABORT = re.compile(r"(?im)^.*(?:what\(\):|assert|terminate called).*$")
_MEANINGS = {
    r"INT64 weights|cast down to INT32|Int64 binding": (
        "Harmless unless a value passes 2,147,483,647, or your code fills this input with 32-bit integers."
    ),
    r"outside the range of INT32 was clamped": "Harmless where it is a Slice's 'to the end' marker, as it usually is.",
    r"(?:sufficient|insufficient) (?:workspace|memory)|[Ss]kipping tactic": (
        "Costs speed, not accuracy: some kernels were not tried. Raise --workspace if the build fails."
    ),
    r"[Ll]inear formats?": "Costs speed, not accuracy: 3D layers fall back to the plain memory layout.",
    r"[Ss]ubnormal FP16|smallest positive FP16": "Usually harmless: tiny weights lose digits in FP16.",
    r"issues when converting weights|not the desired behavior|list of affected weights": (
        "Part of a warning about FP16 weights; the line that counts them says whether it matters."
    ),
    r"larger than largest finite FP16|FP32 infinity": "Matters unless the weight is a mask: it overflows FP16.",
    r"layernorm.*FP16": "Matters: a normalisation in FP16 can overflow. --fix finds the nodes to keep in FP32.",
    r"NVIDIA_TF32_OVERRIDE|TF32 is disabled": "Harmless: TF32 is off for this build.",
    r"double precision|DOUBLE": "Matters only if the model needs more than FP32's seven digits.",
    r"[Uu]nused [Ii]nput": "Harmless if the model really ignores this input; otherwise the export lost it.",
    r"different models of devices": "Can matter: rebuild the engine on the GPU that runs it.",
    r"lazy loading": "Harmless: it affects start-up time and memory.",
}


def messages(log: str) -> list[BuilderMessage]:
    """Returns the first warnings and errors of the log, each once."""
    found = []
    for letter, text in list(dict.fromkeys(_LINE.findall(log)))[:_MOST_MESSAGES]:
        found.append(BuilderMessage("warning" if letter == "W" else "error", text.strip()[:600], meaning(text)))
    return found


def errors(log: str) -> list[str]:
    """Returns the text of each error in the log, once."""
    return list(dict.fromkeys(text.strip()[:600] for letter, text in _LINE.findall(log) if letter != "W"))


def summary_of_failure(failure: EngineFailure) -> EngineSummary:
    """Returns the summary of an engine that was not built: the failure, and the builder's warnings."""
    warnings = [message for message in messages(failure.log) if message.severity == "warning"]
    return EngineSummary(messages=[BuilderMessage("error", failure.message), *warnings])


def meaning(text: str) -> str | None:
    """Returns what a well-known warning means for the outputs, or None for any other."""
    return next((sentence for pattern, sentence in _MEANINGS.items() if re.search(pattern, text)), None)


def last_words(log: str) -> str:
    """Returns the library's first two errors or, if it died without one, what it printed as it did."""
    dying = [line.strip()[:300] for line in _ABORT.findall(log[-4000:])]
    return " ".join(errors(log)[:2] or dying[-2:])
