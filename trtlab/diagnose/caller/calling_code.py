"""The calling code is wrong: replays and fits mistakes, and accepts one only if it gives the wrong output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from trtlab import thresholds
from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, cast, finite, is_float, is_half_array
from trtlab.diagnose.caller import known_input, rerun
from trtlab.diagnose.caller.mistakes.mistake import Mistake
from trtlab.diagnose.caller.mistakes.replays import Reading, Replay, Replays, fed
from trtlab.diagnose.caller.mistakes.search import known_mistakes, search
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.numerics import chance, replay
from trtlab.result import Cause, Finding
from trtlab.targets.watched.target import WATCHED

_KINDS = {
    "input-layout": "the input's layout",
    "input-dtype": "its type",
    "channel-order": "the order of its channels",
    "input-scale": "its scale and normalisation",
    "input-geometry": "its resizing",
    "binding-order": "the order of the bindings",
    "stale-buffer": "buffers that were filled in part",
    "output-layout": "the output's layout",
    "output-dtype": "the output's type",
    "output-activation": "a further activation",
}
# What happens before the buffer is filled, and so is ruled out by a dump of it that is right.
_PREPROCESSING = ("channel-order", "input-scale", "input-geometry")
_MOST_RIVALS = 40
# An engine that gets one of these wrong shifts or blurs its output too.
_RESAMPLING = {"Resize", "Upsample", "GridSample", "RoiAlign", "ConvTranspose"}


def explain(evidence: Evidence) -> Diagnosis:
    """Tries the input that the user dumped or suspects, misreadings of the output, and mistakes of the input."""
    say("replaying mistakes of calling code")
    known = known_input.examine(evidence)
    if known.diagnosis.doubt or (known.diagnosis.finding and known.diagnosis.finding.cause.proof == "reproduced"):
        return known.diagnosis
    found = _replayed(evidence, known.is_right)
    is_proven = found.finding is not None and found.finding.cause.proof == "reproduced"
    best = known.diagnosis if known.diagnosis.finding and not is_proven else found
    return replace(best, experiments=[*known.diagnosis.experiments, *found.experiments])


def _replayed(evidence: Evidence, input_is_right: bool) -> Diagnosis:
    """Returns the diagnosis from replaying the known mistakes. With `input_is_right`, preprocessing is left out."""
    trial = evidence.trial
    run = rerun.observed_run(evidence)
    mistakes = [item for item in known_mistakes(run) if not (input_is_right and item.id in _PREPROCESSING)]
    of_input = [item for item in mistakes if item.feed]
    misreadings = [item for item in mistakes if item.undo]
    watched = evidence.chain.find(WATCHED)
    if watched and watched.is_right:  # then the mistake comes after the engine
        of_input = []
    replays = Replays(
        trial.feeds,
        run.expected,
        [Reading(trial.outputs, trial.slack), *(_undone(evidence, item) for item in misreadings if item.is_common)],
        lambda feeds: rerun.plain(evidence, feeds),
        lambda feeds, reading: rerun.gives(evidence, feeds, reading.outputs, reading.slack),
        run.listed,
        rerun.width(evidence),
    )
    fits = _misread(evidence, misreadings)
    if not fits:
        proven = search(run, of_input, replays, rerun.affordable(evidence))
        if not proven:
            return _unproven(evidence, replays, misreadings)
        fits = [proven]
    tries = len(misreadings) + len(replays.made)
    freedom = sum(item.freedom for item in fits[0].input_mistakes)
    if fits[0].fits_anything or chance.could_be_chance(trial.band, trial.outputs, tries, trial.slack, freedom):
        summary = (
            "Your output has too few telling values to single out a cause. Among other things, it results if "
            f"{fits[0].words}. Record a larger batch, or a tensor from before the last layer."
        )
        return Diagnosis(Finding(None, Cause(fits[0].id, "suspected", summary)), _experiments(fits[:1]))
    if not _has_fractions_for_integers(evidence):
        fits += _rivals(fits[0], of_input, replays, chance.is_coarse(trial.outputs))
    closest = min(fit.distance for fit in fits)
    best, *others = [fit for fit in fits if replay.fits_as_well(fit.distance, closest)]
    # A mistake that explains the output alone is preferred to several that do so together.
    rival = next((fit for fit in others if fit.id != best.id and len(fit.mistakes) <= len(best.mistakes)), None)
    if rival:
        summary = (
            f"The calling code is likely wrong, but your output fits two mistakes equally well: {best.words}; or "
            f"{rival.words}. {known_input.DUMP_IT}"
        )
        return Diagnosis(Finding("caller", Cause(best.id, "suspected", summary)), _experiments([best, rival]))
    in_engine = _in_engine(evidence, best)
    if in_engine:
        summary = f"Your output fits two faults equally well: in your code, {best.words}; or {in_engine}."
        return Diagnosis(Finding(None, Cause(best.id, "suspected", summary)), _experiments([best]))
    seen = fed(best.input_mistakes, trial.feeds) if best.input_mistakes else None
    return rerun.proven(evidence, best.id, best.words, best.mistakes, seen, _experiments([best]))


def _undone(evidence: Evidence, mistake: Mistake) -> Reading:
    """Returns the user's outputs with that misreading undone."""
    assert mistake.undo is not None
    outputs = mistake.undo(evidence.trial.outputs)
    slack = replay.slack_anywhere(evidence.trial.slack)
    # Outputs that are found to be halves gain a slack of their own.
    for name, array in outputs.items():
        if is_half_array(array):
            step = finite(np.abs(cast(array, np.float32))) * float(ml_dtypes.finfo(array.dtype).eps)
            slack[name] = step + slack.get(name, 0)
    return Reading(outputs, slack, mistake)


def _misread(evidence: Evidence, misreadings: Sequence[Mistake]) -> list[Replay]:
    """Returns the misreadings that explain the outputs. They need no run of the model."""
    band = evidence.trial.band
    expected = band.expected
    fits = []
    gap = replay.distance(evidence.trial.outputs, expected)
    for reading in (_undone(evidence, item) for item in misreadings):
        distance = replay.distance(reading.outputs, expected)
        if distance <= thresholds.REPLAY_CLOSER * gap and band.judge(reading.outputs, reading.slack).inside:
            fits.append(Replay((), reading, distance, distance / gap if gap else 0.0))
    return fits


def _rivals(fit: Replay, of_input: Sequence[Mistake], replays: Replays, coarse: bool) -> list[Replay]:
    """Returns other mistakes that give the outputs as well as `fit` does.

    Each replay runs the model, so unless the outputs are `coarse`, only the likely look-alikes are tried.
    """
    alike = [item for item in of_input if item.id != fit.id and (coarse or item.look_alike) and not item.is_imitation]
    if not coarse:
        alike = alike[:_MOST_RIVALS]
    for item in alike:
        replays.make((item,), misread_too=False)
    others = [item for item in replays.made if item.id != fit.id and len(item.mistakes) == 1 and not item.is_imitation]
    near = [item for item in others if replay.fits_as_well(item.distance, fit.distance)]
    near.sort(key=lambda item: item.distance)
    return [item for item in near[:3] if replays.confirms(item)]


def _has_fractions_for_integers(evidence: Evidence) -> bool:
    """Returns whether an output of integers was recorded with fractions, which no input makes the model give."""
    expected = evidence.trial.band.expected
    recorded = [array for name, array in evidence.trial.outputs.items() if not is_float(expected[name])]
    return any(np.any(finite(array) % 1) for array in recorded if is_float(array))


def _in_engine(evidence: Evidence, fit: Replay) -> str | None:
    """Returns words for a fault of the engine that gives the same output as `fit`, or None."""
    if len(fit.mistakes) > 1:
        return None
    trial = evidence.trial
    mistake = fit.mistakes[0]
    if mistake.freedom and replay.is_rescaled(trial.outputs, trial.band.expected, fit.distance):
        return "something inside the engine scales and shifts the output"
    return mistake.rival


def _unproven(evidence: Evidence, replays: Replays, misreadings: Sequence[Mistake]) -> Diagnosis:
    """Returns what was ruled out and what came closest. A geometry need not fit exactly to be suspected."""
    counts = Counter([*(item.id for item in replays.made), *(item.id for item in misreadings)])
    kinds = ", ".join(f"{words} ({counts[kind]})" for kind, words in _KINDS.items() if counts[kind])
    experiments = [f"None of {counts.total()} mistakes of calling code recreates your output: {kinds}."]
    best = replays.closest(lambda item: not item.fits_anything)
    if best and best.id == "input-dtype" and best.is_imitation and _has_nan(evidence, best):
        summary = (
            f"Your output is riddled with NaN, much as it is if {best.words}. The last bits of those values are not "
            f"known, so that cannot be replayed exactly. {known_input.DUMP_IT}"
        )
        cause = Cause(best.id, "suspected", summary, rerun.correction_of(best.mistakes))
        return Diagnosis(Finding(None, cause), experiments)
    if not best or best.left > thresholds.SUSPECTED_CLOSER or chance.is_coarse(evidence.trial.outputs):
        return Diagnosis(experiments=experiments)
    share = replay.share_explained(best.left)
    experiments.append(f"The closest replay is that {best.words}. It accounts for {share}, which proves nothing.")
    # With the photograph, a geometry ought to fit exactly. Beside another mistake, it may add nothing but freedom.
    alone = replays.closest(
        lambda item: len(item.input_mistakes) == 1 and not item.fits_anything, thresholds.SUSPECTED_CLOSER
    )
    if not alone or alone.id != "input-geometry" or not (alone.is_imitation or alone.left < thresholds.REPLAY_CLOSER):
        return Diagnosis(experiments=experiments)
    return _suspected_geometry(evidence, alone, experiments)


def _suspected_geometry(evidence: Evidence, best: Replay, experiments: list[str]) -> Diagnosis:
    """Returns the diagnosis for a resizing or cropping that comes close to the user's output without giving it."""
    share = replay.share_explained(best.left)
    doubt = rerun.doubt_of(best.words, best.mistakes)
    if doubt:
        return Diagnosis(Finding(None, Cause(best.id, "suspected", doubt)), experiments, doubt=doubt)
    summary = f"It looks as if {best.words}: that accounts for {share}. "
    photograph = "To prove it, give the photograph as --input, and the right preprocessing as --preprocess."
    summary += photograph if best.is_imitation else known_input.DUMP_IT
    is_shift = best.is_imitation and not best.input_mistakes[0].nearby and best.left > thresholds.REPLAY_CLOSER / 3
    may_be_engine = is_shift and any(node.op_type in _RESAMPLING for node in evidence.model.graph.graph)
    cause = Cause(best.id, "suspected", summary, rerun.correction_of(best.mistakes))
    seen: Tensors = fed(best.input_mistakes, evidence.trial.feeds)
    return Diagnosis(Finding(None if may_be_engine else "caller", cause), experiments, tensors={"seen": seen})


def _has_nan(evidence: Evidence, made: Replay) -> bool:
    """Returns whether both the user's outputs and the replay's hold NaN."""
    replayed = rerun.plain(evidence, fed(made.input_mistakes, evidence.trial.feeds)) or {}

    def has_nan(outputs: Tensors) -> bool:
        return any(np.isnan(cast(array, np.float32)).any() for array in outputs.values())

    return has_nan(evidence.trial.outputs) and has_nan(replayed)


def _experiments(fits: list[Replay]) -> list[str]:
    return [f"Replayed on the reference, this gives your output within the band: {fit.words}." for fit in fits]
