"""What the causes in calling code share: runs of the reference on another input, and the words for a proof."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from trtlab.base.background import CORES
from trtlab.base.tensors import Tensors
from trtlab.diagnose.caller.mistakes.mistake import Mistake, ObservedRun
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.errors import CodeStopped, InputError, NoReference
from trtlab.formats import image
from trtlab.numerics import replay
from trtlab.result import Cause, Finding
from trtlab.targets.runner import EngineFailure

# Replays that nothing has led to are limited by the model's size and not by the clock, so that results repeat.
_FEWEST_RUNS = 80
_MOST_RUNS = 400
# In values that pass through a node. Calling a node costs about as much as this many do.
_WORK = 4e9
_NODE_COST = 50_000
# Making a wrong input costs about as much as this many nodes do.
_PREPARING = 30
_MOST_AT_ONCE = 4


def observed_run(evidence: Evidence) -> ObservedRun:
    """Returns the wrong run as the mistakes need it, with the sample's photograph if it is one."""
    trial = evidence.trial
    path = evidence.samples.path(trial.sample)
    photo = None
    if path and path.suffix.lower() in image.SUFFIXES:
        with suppress(InputError):  # the user's function may read what Pillow cannot
            photo = image.read(path)[0][0].array
    wrong = {item.output for item in trial.judgement.comparisons if item.level == "outside"}
    band = trial.band
    return ObservedRun(evidence.case, trial.feeds, band.expected, trial.outputs, band.facts.listed, wrong, photo)


def affordable(evidence: Evidence) -> int:
    """Returns how many replays to make while none has come close. A larger model gets fewer."""
    values = sum(array.size for array in evidence.trial.feeds.values())
    work = (len(evidence.model.graph.graph) + _PREPARING) * (values + _NODE_COST) + 10 * evidence.model.parameters
    return int(np.clip(_WORK / work, _FEWEST_RUNS, _MOST_RUNS))


def width(evidence: Evidence) -> int:
    """Returns how many replays to make at once. A heavy model fills the cores, and PyTorch code may keep state."""
    is_alone = evidence.reference.is_torch or evidence.trial.band.emulation.is_heavy
    return 1 if is_alone else min(CORES, _MOST_AT_ONCE)


def plain(evidence: Evidence, feeds: Tensors) -> Tensors | None:
    """Returns the model's outputs on `feeds`, from one run with no band, or None if it fails on them."""
    numerics = evidence.trial.band.numerics
    facts = evidence.reference.facts(numerics)
    quick = next(iter(evidence.chain.at("onnxruntime")), None)
    # The optimised session is several times faster than the reference, and only screens. Its fusions lose NaN.
    is_usable = quick and quick.is_right and evidence.model.native.format == "fp32"
    if quick and is_usable and all(np.isfinite(array).all() for array in feeds.values()):
        with suppress(EngineFailure):
            outputs = quick.target.run(feeds)
            if all(np.isfinite(outputs[name]).all() for name in facts.dtypes):
                return {name: outputs[name] for name in facts.dtypes}
    try:
        if evidence.reference.is_torch:
            return evidence.reference.band_of(facts, feeds, numerics).expected
        return facts.reference.run(feeds, list(facts.dtypes))
    except CodeStopped:
        raise
    except (InputError, NoReference):
        return None


def gives(evidence: Evidence, feeds: Tensors, outputs: Tensors, slack: Tensors) -> bool:
    """Returns whether `outputs` are within the band of `feeds`, and far more like their result than the right one."""
    band = evidence.trial.band
    other = evidence.reference.band_of(evidence.reference.facts(band.numerics), feeds, band.numerics)
    return replay.recreates(other, outputs, band.expected, slack)


def doubt_of(words: str, mistakes: Sequence[Mistake]) -> str | None:
    """Returns a doubt where trtlab only guessed how to prepare an image, so that the user may be right, or None."""
    flags = [item.flags for item in mistakes if item.flags]
    if not flags:
        return None
    return (
        f"Your code prepares the image in a way that trtlab was not told of: {words}. If the model was trained so, "
        f"run again with {' '.join(flags)}. If not, that is the fault, and --preprocess with the right code proves it."
    )


def correction_of(mistakes: Sequence[Mistake]) -> dict[str, str]:
    """Returns the code that fixes the mistakes, by language."""
    lines = {"Python": [item.python for item in mistakes], "C++": [item.cpp for item in mistakes]}
    return {language: "\n".join(dict.fromkeys(code)) for language, code in lines.items() if code}


def proven(
    evidence: Evidence, kind: str, words: str, mistakes: Sequence[Mistake], seen: Tensors | None, experiments: list[str]
) -> Diagnosis:
    """Returns the diagnosis for mistakes that recreate the output. `seen` is the wrong input, if they give one."""
    tensors = {} if seen is None else {"seen": seen}
    doubt = doubt_of(words, mistakes)
    if doubt:
        return Diagnosis(Finding(None, Cause(kind, "reproduced", doubt)), experiments, tensors=tensors, doubt=doubt)
    engines = evidence.chain.at("tensorrt", "engine-file")
    engine_ran = any(run.is_right and not run.advisory for run in engines)
    opening = "The engine is right and the calling code is wrong" if engine_ran else "The calling code is wrong"
    cause = Cause(kind, "reproduced", f"{opening}: {words}.", correction_of(mistakes))
    return Diagnosis(Finding("caller", cause), experiments, tensors=tensors)
