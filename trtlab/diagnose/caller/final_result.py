"""A program's final result is wrong: replays mistakes after the engine and before it, and decodes each replay."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtlab import thresholds
from trtlab.base.progress import say
from trtlab.base.tensors import Tensors, digest_of
from trtlab.diagnose.caller import rerun, stale_buffer
from trtlab.diagnose.caller.mistakes import search
from trtlab.diagnose.caller.mistakes.mistake import GEOMETRY, Mistake
from trtlab.diagnose.caller.mistakes.replays import Combination, fed
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.errors import InputError, NoReference
from trtlab.numerics.band import Band
from trtlab.result import Cause, Finding
from trtlab.targets.final_results import FinalResults
from trtlab.tasks.final.result import FinalResult, LateMistake

_SAVE_OUTPUTS = "Run your program under trtlab watch, or save the engine's raw output and give that as --observed."
# Each is held against a band of its own, which costs several runs.
_MOST_JUDGED = 6


@dataclass(frozen=True)
class _Replay:
    """Mistakes before the engine, the input that they give, and the result as such a program would write it."""

    mistakes: Combination
    feeds: Tensors
    result: FinalResult
    misfit: float

    @property
    def id(self) -> str:
        return self.mistakes[0].id

    @property
    def words(self) -> str:
        return ", and ".join(item.words for item in self.mistakes)


def explain(evidence: Evidence) -> Diagnosis:
    """Returns the mistake that gives the program's result, or what was ruled out. There is always a finding."""
    say("replaying mistakes of calling code")
    target = evidence.target
    trial = evidence.trial
    assert isinstance(target, FinalResults)
    expected = trial.band.expected
    result = target.result(trial.sample, expected)
    # A misfit counts pixels or sums squares, so it shrinks with the square of a distance.
    close = thresholds.REPLAY_CLOSER**2 * result.misfit(expected)
    if inherited := _inherited(evidence, result, close):
        return inherited
    late = list(result.mistakes(expected))
    fits = [item for item in late if item.result.misfit(expected) <= close and _is_inside(item.result, trial.band)]
    if fits and not fits[0].flags:
        return _after_engine(fits[0], result.is_telling(expected))
    replays = list(_replays(evidence, target, result))
    near = sorted(
        (item for item in replays if item.misfit <= close), key=lambda item: (item.misfit, len(item.mistakes))
    )
    proven = [item for item in near[:_MOST_JUDGED] if _gives(evidence, item)]
    if proven and result.is_telling(expected):
        return _before_engine(evidence, proven, True)
    if fits:
        return _after_engine(fits[0], result.is_telling(expected))
    if proven:
        return _before_engine(evidence, proven, False)
    return _unexplained(evidence, target, len(late), len(replays))


def _inherited(evidence: Evidence, result: FinalResult, close: float) -> Diagnosis | None:
    """Returns a diagnosis if the result is what the wrong outputs of an earlier run give."""
    expected = evidence.trial.band.expected
    for run in itertools.takewhile(lambda run: run is not evidence.run, evidence.chain.broken):
        outputs = evidence.trial.tensors.get(run.target.id, {})
        if _has_shapes_of(outputs, expected) and result.misfit(outputs) <= close:
            cause = Cause("inherited", "reproduced", f"This is what the wrong output of {run.target.label} gives.")
            return Diagnosis(Finding(run.stage, cause), inherited=True)
    return None


def _has_shapes_of(outputs: Tensors, expected: Tensors) -> bool:
    return all(name in outputs and outputs[name].ndim == array.ndim for name, array in expected.items())


def _is_inside(result: FinalResult, band: Band) -> bool:
    return all(item.level != "outside" for item in result.judged(band).comparisons or ())


def _gives(evidence: Evidence, replay: _Replay) -> bool:
    numerics = evidence.trial.band.numerics
    band = evidence.reference.band_of(evidence.reference.facts(numerics), replay.feeds, numerics)
    try:
        return _is_inside(replay.result, band)
    except (InputError, NoReference):
        return False


def _replays(evidence: Evidence, target: FinalResults, result: FinalResult) -> Iterator[_Replay]:
    """Yields a replay of each mistake in the input, the likely ones first, as far as the model's size allows."""
    trial = evidence.trial
    moved = [result.placed(place) for place in target.usual_places(trial.sample)]
    seen = {digest_of(trial.feeds)}
    has_fit = False
    for mistakes in itertools.islice(_combinations(evidence), rerun.affordable(evidence)):
        if has_fit and not (len(mistakes) == 1 and mistakes[0].look_alike):
            continue  # only a rival is still of interest
        feeds = fed(mistakes, trial.feeds)
        digest = digest_of(feeds)
        if digest in seen:
            continue
        seen.add(digest)
        outputs = rerun.plain(evidence, feeds)
        if outputs is None:
            continue
        # A program that resizes in another way also maps its result back in that way.
        ways = [result, *moved] if mistakes[0].step == GEOMETRY else [result]
        misfits = [way.misfit(outputs) for way in ways]
        has_fit = has_fit or min(misfits) == 0
        yield _Replay(mistakes, feeds, ways[misfits.index(min(misfits))], min(misfits))


def _combinations(evidence: Evidence) -> Iterator[Combination]:
    known = search.input_mistakes(rerun.observed_run(evidence))
    exact = [item for item in known if not item.is_imitation]
    common = [item for item in exact if item.is_common]
    sample = evidence.trial.sample
    if sample:
        earlier = evidence.samples[sample - 1]
        words = f"the result for sample {sample} is that of sample {sample - 1}, as from a stale buffer"
        yield (
            Mistake(
                "stale-buffer", words, stale_buffer.WAIT["Python"], stale_buffer.WAIT["C++"], feed=lambda feeds: earlier
            ),
        )
    yield from ((item,) for item in common)
    yield from search.usual_together(common)
    yield from ((item,) for item in exact if not item.is_common)


def _after_engine(mistake: LateMistake, is_telling: bool) -> Diagnosis:
    experiments = [f"Applied to the reference's outputs, this gives your result: {mistake.words}."]
    correction = {"Python": mistake.python, "C++": mistake.cpp}
    if mistake.flags:
        doubt = f"Your result is right if {mistake.words}. If that is meant, run again with {mistake.flags}."
        return Diagnosis(Finding(None, Cause(mistake.id, "suspected", doubt, correction)), experiments, doubt=doubt)
    if not is_telling:
        cause = Cause(mistake.id, "suspected", _too_little(mistake.words), correction)
        return Diagnosis(Finding(None, cause), experiments)
    cause = Cause(mistake.id, "reproduced", f"The code after the engine is wrong: {mistake.words}.", correction)
    return Diagnosis(Finding("caller", cause), experiments)


def _before_engine(evidence: Evidence, proven: Sequence[_Replay], is_telling: bool) -> Diagnosis:
    best = min(proven, key=lambda item: len(item.mistakes))
    experiments = [f"Replayed on the reference, this gives your result: {item.words}." for item in proven]
    if not is_telling:
        return Diagnosis(Finding(None, Cause(best.id, "suspected", _too_little(best.words))), experiments)
    rivals = [item.words for item in proven if item.id != best.id and len(item.mistakes) == len(best.mistakes)]
    rivals += [item.rival for item in best.mistakes if item.rival]
    if rivals:
        summary = f"Your result fits two faults equally well: {best.words}; or {rivals[0]}. {_SAVE_OUTPUTS}"
        return Diagnosis(Finding(None, Cause(best.id, "suspected", summary)), experiments)
    return rerun.proven(evidence, best.id, best.words, best.mistakes, best.feeds, experiments[:1])


def _too_little(words: str) -> str:
    return f"Your result says too little to single out a cause. For one, it comes if {words}. {_SAVE_OUTPUTS}"


def _unexplained(evidence: Evidence, target: FinalResults, after: int, before: int) -> Diagnosis:
    experiments = [f"None of {after} mistakes after the engine and {before} before it gives your result."]
    summary = (
        "Nothing that was replayed gives your result, and a final result does not tell the engine from the code "
        f"around it. {_SAVE_OUTPUTS}"
    )
    doubt = None
    if not evidence.samples.exact:
        doubt = f"trtlab resized or decoded the image itself, and your code may get other pixels. {_SAVE_OUTPUTS}"
    result = target.result(evidence.trial.sample, evidence.trial.band.expected)
    if result.needs_photograph(evidence.trial.band.expected) and not target.has_photograph(evidence.trial.sample):
        doubt = "Without the photograph it is not known where your result lies in the input. Give it as --input."
    return Diagnosis(Finding(None, Cause("unknown", "suspected", summary)), experiments, doubt=doubt)
