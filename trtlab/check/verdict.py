"""From the chain to a verdict and the sentences that open the report."""

from __future__ import annotations

from dataclasses import dataclass, replace

from trtlab.check import wide_band
from trtlab.check.chain import Chain, Run
from trtlab.check.number_format import PRINTED
from trtlab.check.subject import Subject
from trtlab.feed import padded
from trtlab.result import LEVELS, Cause, Culprit, Finding, Link, Note, Stage, Verdict

_WIDE_BAND = 0.25
_WHO_GIVES = {
    "pytorch": "The PyTorch model itself gives",
    "export": "The ONNX export gives",
    "conversion": "The deployed graph, held against its source, gives",
    "onnxruntime": "ONNX Runtime, with its optimiser on, gives",
    "engine-file": "Your engine file gives",
    "caller": "Your deployment gives",
}
_WHOSE_OUTPUTS = {"observed": "Your recorded outputs", "engine-file": "Your engine's outputs"}


@dataclass(frozen=True)
class Ruling:
    """A verdict with its reasons, as far as they are known."""

    verdict: Verdict
    summary: tuple[Note, ...]
    stage: Stage | None = None
    cause: Cause | None = None
    culprits: tuple[Culprit, ...] = ()
    notes: tuple[Note, ...] = ()

    def explained_by(self, finding: Finding) -> Ruling:
        """Recorded outputs can turn out to be TensorRT's fault, or nobody's for certain."""
        return replace(self, stage=finding.stage, cause=finding.cause, culprits=tuple(finding.culprits))


def decide(subject: Subject, chain: Chain) -> Ruling:
    """The first broken run decides. With none, the verdict is a pass only if nothing was left unexamined."""
    if chain.broken:
        link = chain.links[chain.broken[0].backend.id]
        summary = (Note(_broken_summary(subject, chain, link)), *_other_installations(chain))
        # Recorded outputs do not tell the calling code from the engine. Only a diagnosis can.
        stage = None if link.stage == "caller" else link.stage
        return Ruling("failure" if link.state == "failed" else "mismatch", summary, stage)
    engines = chain.of_kind("tensorrt", "engine-file", "observed")
    examined = [run for run in engines if run.trial.judgement.comparisons and not run.backend.advisory]
    gaps = _gaps(subject, chain) + wide_band.doubts(chain)
    if examined and not gaps:
        passed = _passed(subject, chain, max(reversed(examined), key=lambda run: LEVELS.index(run.state)))
        return replace(passed, summary=(*passed.summary, *padded.remarks_among(chain.notes)))
    if examined:
        return Ruling("incomplete", (Note("Nothing wrong was seen, but not everything could be checked."), *gaps))
    fresh = chain.of_kind("tensorrt")
    lacks = [
        Note(f"{run.backend.label}:" if len(fresh) > 1 else "", run.trial.failure.message)
        for run in fresh
        if run.trial.failure
    ]
    reach = "Mend that" if subject.case.via else "Run this on a GPU, reach one with --via"
    remedy = Note(f"{reach}, or pass your engine's outputs with --observed.")
    opening = Note("Nothing wrong was seen, but no TensorRT output was examined.")
    return Ruling("incomplete", (opening, *(gaps or [*lacks, remedy])))


def withheld(link: Link, doubt: str) -> Ruling:
    """The recorded outputs differ, but perhaps only because their input did."""
    summary = f"Your recorded outputs differ from the reference ({_error(link)}), but their input may too. {doubt}"
    return Ruling("incomplete", (Note(summary),))


def _gaps(subject: Subject, chain: Chain) -> list[Note]:
    """Reasons why a pass would not be whole."""
    if subject.lack_of_reference and not subject.torch:
        return [
            Note("", subject.lack_of_reference),
            Note("Give the PyTorch model, which then serves as the reference."),
        ]
    facts, gaps = subject.facts(subject.shipped), subject.deployment.gaps
    if facts.random:
        which = "An output depends" if len(facts.random) == 1 else f"{len(facts.random)} outputs depend"
        gaps.append(Note(f"{which} on random numbers. If that is dropout, export in eval mode."))
    observed, saved = chain.find("observed"), chain.find("engine-file")
    if observed and (missing := len(facts.dtypes) - len(observed.trial.judgement.comparisons)) > 0:
        gaps.append(Note(f"Your recorded outputs lack {missing} of the model's {len(facts.dtypes)}; record them all."))
    if saved and saved.trial.failure and not observed:
        gaps.append(Note("Your engine file was not run.", saved.trial.failure.message))
    fresh = chain.of_kind("tensorrt")
    if any(run.is_right for run in fresh):
        failures = {run.backend.label: run.trial.failure for run in fresh if not run.backend.advisory}
        gaps += [Note(f"{label} was not examined.", failure.message) for label, failure in failures.items() if failure]
        if subject.calibration and subject.lack_of_reference and not (observed or saved):
            gaps.append(Note("INT8 cannot be emulated for this model, so only the engine without it was examined."))
    return gaps


def _other_installations(chain: Chain) -> list[Note]:
    """Whether another release has the fault, which is the first thing that NVIDIA asks."""
    first, notes = chain.broken[0].backend, []
    for run in chain.of_kind("tensorrt") if first.stage == "tensorrt" else ():
        if run.backend.build is None or run.backend.build is first.build:
            continue
        strict = chain.strict_of(run.backend.build)
        words = {"outside": "is wrong too", "failed": "fails on this model", "skipped": "was not examined"}
        state = "outside" if strict and strict.broken else run.state
        notes.append(Note(f"{run.backend.label} {words.get(state, 'is right')}."))
    return notes


def _passed(subject: Subject, chain: Chain, worst: Run) -> Ruling:
    link, who = chain.links[worst.backend.id], _WHOSE_OUTPUTS.get(worst.backend.kind, "TensorRT's outputs")
    if link.state == "match":
        within = "your tolerance" if subject.tolerance else "FP32 rounding"
        return Ruling("match", (Note(f"{who} equal the reference within {within}. {_effect(link)}"),))
    summary = Note(f"{who} differ from the reference only by rounding ({_error(link)}). {_effect(link)}")
    warning = Note("The band is wide: this model magnifies rounding, so a small fault could hide in it.")
    is_wide = any(item.relative_band > _WIDE_BAND for item in link.comparisons)
    return Ruling(
        "rounding", (summary,), cause=_rounding_cause(subject, chain, worst), notes=(warning,) if is_wide else ()
    )


def _rounding_cause(subject: Subject, chain: Chain, run: Run) -> Cause:
    strict = chain.strict_of(run.backend.build) if run.backend.kind == "tensorrt" and run.backend.build else None
    cured = strict is not None and strict.is_right
    confirmed = " In plain FP32 the difference is gone." if cured and strict and strict.state != "tie" else ""
    if run.state == "tie":
        summary = (
            "Scores that are nearly equal change places or cross a threshold under rounding, and the choice flips."
        )
        return Cause("tie", "cured" if confirmed else "reproduced", summary + confirmed)
    narrowest = run.rounded_by or run.trial.band.facts.precision.replace("fp32", "tf32")
    if narrowest == PRINTED:
        summary = (
            "Printing lost more digits than the engine does, so a small fault could hide. Save them with numpy.save."
        )
        return Cause(PRINTED, "reproduced", summary)
    if subject.calibration and subject.calibration.shows_in(run.trial, run.backend.numerics):
        return Cause("int8", "cured" if cured else "reproduced", subject.calibration.fair_cost + confirmed)
    if run.trial.band.facts.quantizes:
        summary = "The least rounding can tip a value to the next step of a Q/DQ pair, and later layers feel that."
        return Cause("int8", "reproduced", f"{summary} Emulating it on the CPU gives errors of this size.")
    if narrowest == "tf32":
        how = "TF32, TensorRT's default for FP32 products, keeps 10 bits of each operand"
    else:
        how = f"{narrowest.upper()} keeps few digits"
    kept = " INT8 left no trace: the builder may keep every layer in float." if run.backend.numerics.int8 else ""
    summary = f"{how}. Emulating that on the CPU gives errors of this size.{confirmed}{kept}"
    return Cause(narrowest, "cured" if cured else "suspected", summary)


def _broken_summary(subject: Subject, chain: Chain, link: Link) -> str:
    build = chain.broken[0].backend.build
    tensorrt = build.label if build and len(chain.of_kind("tensorrt")) > 1 else "TensorRT"
    if link.state == "failed":
        return f"{'Your engine file' if link.stage == 'engine-file' else tensorrt} failed to give an output."
    who = f"{tensorrt} gives" if link.stage == "tensorrt" else _WHO_GIVES[link.stage]
    if not link.comparisons:
        return "The ONNX export cannot run on an input that PyTorch takes."
    if problem := next((item.problem for item in link.comparisons if item.level == "outside" and item.problem), None):
        is_readable = link.overall or any(effect.boxes for effect in link.effects)
        return f"{who} a wrong result: an output {problem}. {_effect(link) if is_readable else ''}".strip()
    beyond = "your tolerance" if subject.tolerance else "what rounding explains"
    return f"{who} a wrong result ({_error(link)}), beyond {beyond}. {_effect(link)}"


def _error(link: Link) -> str:
    return f"relative error {max(item.relative_error for item in link.comparisons):.2g}"


def _effect(link: Link) -> str:
    """Of the output that suffers most."""
    pairs = zip(link.comparisons, link.effects, strict=True)
    effect = max(pairs, key=lambda pair: (LEVELS.index(pair[0].level), pair[1].changed > 0, pair[0].ratio))[1].summary
    if len(link.ratios) < 2:
        return f"{effect} {link.overall or ''}".strip()
    wrong = sum(ratio > 1 for ratio in link.ratios)
    if link.overall and not link.broken:
        return link.overall
    count = (
        f"{wrong:,} of the {len(link.ratios):,} samples {'is' if wrong == 1 else 'are'} outside the band. "
        * link.broken
    )
    return f"{link.overall or ''} {count}Where the error is largest, {effect[0].lower()}{effect[1:]}".strip()
