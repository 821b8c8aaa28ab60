"""Turns a chain into the plain data that the verdict is decided from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trtlab.check import wide_band
from trtlab.check.chain import Chain, Run
from trtlab.check.rounding_cause import rounding_cause
from trtlab.check.verdict import Compared, Observations
from trtlab.feed import padded
from trtlab.feed.watched.samples import CallSamples
from trtlab.result import ENGINE_STAGES, Note, Verdict
from trtlab.subject.quantization import ByPairs, Quantization
from trtlab.subject.subject import Subject
from trtlab.targets.watched.target import WatchedCalls

_PASSES: tuple[Verdict, ...] = ("match", "rounding")
_HALVES_ON_CPU = Note(
    "The program ran on the CPU, where ONNX Runtime computes most half-precision nodes in FP32. "
    "Whether they hold on a GPU is a question for trtlab forecast."
)


def observe(subject: Subject, chain: Chain, quantization: Quantization | None = None) -> Observations:
    """Returns what the chain shows, with what the case left unchecked and what quantising costs."""
    sources = [run for run in chain.at("conversion") if not run.target.counts_only_harm]
    return Observations(
        [_compared(subject, chain, run) for run in chain.runs if not run.target.is_plain_fp32],
        gaps=list(_gaps(subject, chain)),
        has_tolerance=subject.reference.tolerance is not None,
        has_via=bool(subject.case.via),
        source=chain.links[sources[0].target.id] if sources else None,
        quantized_as=subject.model.quantized_as if subject.model.adds_quantizer else None,
        remarks=list(_remarks(chain, quantization)),
    )


def _compared(subject: Subject, chain: Chain, run: Run) -> Compared:
    target = run.target
    plain = chain.plain_fp32_of(target.build) if run.stage == "tensorrt" else None
    rounding = doubt = None
    if run.stage in ENGINE_STAGES and run.is_right and not run.advisory and not chain.broken:
        if run.stage != "forecast":  # an emulation has no fault that a wide band could hide
            doubt = wide_band.doubt_of(chain, run)
        if run.state != "match":
            rounding = rounding_cause(run, plain, subject.reference, subject.calibration, subject.model.quantized_as)
    plain_link = chain.links[plain.target.id] if plain else None
    return Compared(chain.links[target.id], target.label, target.name, plain_link, rounding, doubt, target.is_final)


def _gaps(subject: Subject, chain: Chain) -> Iterator[Note]:
    """Yields each reason why a pass would not be whole."""
    reference = subject.reference
    if reference.is_missing:
        yield Note("", str(reference.lack))
        yield Note("Give the PyTorch model, which then serves as the reference.")
        return
    yield from subject.deployment.gaps
    if isinstance(subject.samples, CallSamples):
        yield from subject.samples.gaps()
    facts = reference.facts(reference.shipped)
    if facts.random:
        which = "An output depends" if len(facts.random) == 1 else f"{len(facts.random)} outputs depend"
        yield Note(f"{which} on random numbers. If that is dropout, export in eval mode.")
    if chain.undefined:
        which = "An output is" if len(chain.undefined) == 1 else f"{len(chain.undefined)} outputs are"
        advice = "Check the model's weights, and give an input that it is meant for."
        yield Note(f"{which} NaN throughout in the reference too, so nothing was judged there. {advice}")
    recorded = chain.at("caller")
    for run in recorded:
        missing = len(facts.dtypes) - len(run.trial.judgement.comparisons)
        if run.trial.failure:
            yield Note("Your final result could not be compared with the outputs.", run.trial.failure.message)
        # A watched program is judged on the outputs that it asks for.
        elif missing and not (subject.deployment.capture and run.trial.judgement.comparisons):
            yield Note(f"Your recorded outputs lack {missing} of the model's {len(facts.dtypes)}; record them all.")
    for run in chain.at("engine-file"):
        if run.trial.failure and not recorded:
            yield Note("Your engine file was not run.", run.trial.failure.message)
    fresh = chain.at("tensorrt")
    if not any(run.is_right for run in fresh):
        return
    for run in fresh:
        if run.trial.failure and not run.advisory:
            yield Note(f"{run.target.label} was not examined.", run.trial.failure.message)
    if subject.calibration and reference.lack and not any(run.is_users for run in chain.runs):
        yield Note("INT8 cannot be emulated for this model, so only the engine without it was examined.")


def _remarks(chain: Chain, quantization: Quantization | None) -> Iterator[tuple[Note, Sequence[Verdict]]]:
    """Yields further sentences for the summary, each with the verdicts that it is meant for."""
    for note in padded.remarks_among(chain.notes):
        yield note, _PASSES
    for run in chain.at("caller"):
        if isinstance(run.target, WatchedCalls) and run.target.is_on_cpu and run.trial.band.arithmetic.halves:
            yield _HALVES_ON_CPU, _PASSES
    if isinstance(quantization, ByPairs):
        if not any(run.harm for run in chain.at("conversion")) and (cost := quantization.cost):
            yield cost, (*_PASSES, "incomplete", "mismatch", "failure")
    elif quantization and not chain.broken and (cost := quantization.cost):
        # An engine that was examined shows what sound scales cost. Otherwise only the emulation does.
        yield cost, ("incomplete",) if quantization.is_sound else (*_PASSES, "incomplete")
