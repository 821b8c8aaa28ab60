"""The three separate answers on a watched program: is its input right, its engine, and its final result?"""

from __future__ import annotations

from dataclasses import replace

from trtlab import thresholds
from trtlab.base.tensors import Tensors
from trtlab.check.chain import Chain, Run
from trtlab.check.trial import Trial, run_trial
from trtlab.errors import InputError
from trtlab.feed.inputs import Samples
from trtlab.feed.watched.calls import site_of
from trtlab.feed.watched.samples import CallSamples
from trtlab.numerics import replay
from trtlab.result import Answer, WatchedProgram
from trtlab.subject.reference import Reference
from trtlab.targets.watched.target import WATCHED, WatchedCalls

STATE_FP16 = "If the engine was built in FP16, run again with --precision fp16."


def check_corrections(samples: Samples, reference: Reference) -> None:
    """Keeps only the inputs that the model takes, of those that were worked out for a watched program's calls."""

    def can_run(feeds: Tensors) -> bool:
        try:
            reference.expected(feeds)
        except InputError:
            return False
        return True

    if isinstance(samples, CallSamples):
        samples.drop_corrections(can_run)


def set_fresh_engines_aside(chain: Chain) -> Chain:
    """The program's own engine decides. One that was built here counts only to explain a wrong output of TensorRT."""
    run = chain.find(WATCHED)
    if not (run and isinstance(run.target, WatchedCalls)):
        return chain
    is_engine_wrong = run.broken and run.target.uses_tensorrt and not run.target.samples.wrong_inputs(run.trial.sample)
    for other in chain.runs:
        if other.stage == "tensorrt" and (other.state == "failed" or not is_engine_wrong):
            chain = chain.updated(replace(other, advisory=True))
    return chain


def fits_fp16(target: WatchedCalls, trial: Trial, reference: Reference) -> bool:
    """Returns whether outputs that are wrong for FP32 are what the program's engine may give in FP16."""
    if not target.may_be_half or trial.band.facts.precision != "fp32" or reference.tolerance:
        return False
    return reference.band(trial.feeds, replace(target.numerics, format="fp16")).judge(trial.outputs).inside


def answer_questions(chain: Chain, reference: Reference, is_doubted: bool) -> WatchedProgram | None:
    """Returns the three answers with the line of the program, or None if no program was watched.

    With `is_doubted`, the diagnosis could not tell whether an input that differs is meant to.
    """
    run = chain.find(WATCHED)
    if not (run and isinstance(run.target, WatchedCalls)):
        return None
    samples = run.target.samples
    judge = _OwnInputs(samples, chain, reference)
    engine = judge.first_wrong(run)
    answers = [
        _of_input(samples, run, is_doubted),
        _of_engine(run, run.target, engine, reference),
        _of_result(judge, chain, engine),
    ]
    sample = run.trial.sample if run.broken else 0
    call = samples.calls.records[samples.indices[sample]]
    return WatchedProgram(len(samples.calls), samples.indices[sample] + 1, site_of(call), call.code, answers)


class _OwnInputs:
    """Judges outputs on what each call really got, where the chain has judged them on what it should have got."""

    def __init__(self, samples: CallSamples, chain: Chain, reference: Reference) -> None:
        self.samples = samples
        self._reading = chain.reading
        self._reference = reference

    def trial(self, run: Run, sample: int) -> Trial:
        """Raises InputError if the model cannot be run on what the call got."""
        return run_trial(run.target, self._reference, self.samples.got(sample), sample, self._reading)

    def first_wrong(self, run: Run) -> Trial | InputError | None:
        if not run.broken:
            return None
        for sample, ratio in enumerate(run.ratios):
            if ratio > 1 or sample == run.trial.sample:
                try:
                    trial = self.trial(run, sample)
                except InputError as error:
                    return error
                if not trial.is_right:
                    return trial
        return None


def _of_input(samples: CallSamples, run: Run, is_doubted: bool) -> Answer:
    wrong = [sample for sample in range(samples.given) if samples.wrong_inputs(sample)]
    if wrong and run.broken and run.trial.sample in wrong:
        wrong = [sample for sample in wrong if sample >= run.trial.sample]
    if wrong:
        found = samples.break_at(wrong[0])
        call = f"Call {samples.indices[wrong[0]] + 1}"
        what = "does not follow from the call before it" if found else "did not get what --input gives"
        text = (
            f"{call} {what}. That is so in {len(wrong)} of {samples.given} calls." if wrong[1:] else f"{call} {what}."
        )
        names = samples.wrong_inputs(wrong[0])
        if not run.broken:
            return Answer("input", "unknown", f"{text} The outputs stay inside the band all the same.", names)
        return Answer("input", "unknown" if is_doubted else "wrong", text, names)
    followed = len(samples.sequence.previous)
    checks = [f"{followed} of the calls continue an earlier one, and follow from it."] if followed else []
    if samples.places:
        paired = len(samples.places)
        checks.insert(0, f"It is what --input gives, in {paired} of the {len(samples.calls)} calls.")
        return Answer("input", "right", " ".join(checks))
    checks.append("No call that was seen got yours." if samples.meant else "Give it as --input to check it.")
    return Answer("input", "unknown", " ".join(checks))


def _of_engine(run: Run, target: WatchedCalls, wrong: Trial | InputError | None, reference: Reference) -> Answer:
    if wrong is None and run.harm:
        return Answer("engine", "wrong", "Its outputs are inside the band, but their rounding changes your answer.")
    if wrong is None:
        return Answer("engine", "right", "Its outputs are inside the band, for the inputs that it got.")
    if isinstance(wrong, InputError):
        return Answer("engine", "unknown", "The model cannot be run on an input that the engine got.")
    call = target.samples.indices[wrong.sample] + 1
    names = [item.output for item in wrong.judgement.comparisons if item.level == "outside"]
    if fits_fp16(target, wrong, reference):
        return Answer("engine", "unknown", f"Call {call} errs as FP16 does. {STATE_FP16}", names)
    if any(tensor.changed for tensor in target.samples.calls.records[call - 1].tensors):
        return Answer("engine", "unknown", f"The input of call {call} changed while the engine ran.")
    return Answer("engine", "wrong", f"Call {call} is outside the band, for the input that it got.", names)


def _of_result(judge: _OwnInputs, chain: Chain, engine: Trial | InputError | None) -> Answer:
    run = chain.find("observed")
    if run is None:
        return Answer("result", "unknown", "Give what the program writes as --observed to check it.")
    if run.trial.failure:
        return Answer("result", "unknown", "It is not in a form that can be compared with the outputs.")
    wrong = judge.first_wrong(run)
    if engine is None and wrong is None:
        return Answer("result", "right", "It is what the engine's outputs give.")
    if engine is None and isinstance(wrong, Trial):
        call = judge.samples.indices[wrong.sample] + 1
        return Answer("result", "wrong", f"It is not what the outputs of call {call} give.")
    if isinstance(engine, Trial) and isinstance(wrong, Trial) and wrong.sample == engine.sample:
        gap = replay.distance(engine.outputs, engine.band.expected)
        if replay.distance(wrong.outputs, engine.outputs) <= thresholds.REPLAY_CLOSER * gap:
            return Answer("result", "right", "It is what the engine's wrong outputs give.")
    return Answer("result", "unknown", "It cannot be judged apart from the engine's outputs.")
