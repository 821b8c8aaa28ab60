"""From the links of the chain to a verdict and the sentence that opens the report."""

from __future__ import annotations

from collections.abc import Mapping

from trtlab.result import LEVELS, Cause, Finding, Link, Result

PRINTED = "printed-digits"
ENGINES = ("tensorrt", "engine-file", "observed")
_WIDE_BAND = 0.25
_SUBJECTS = {
    "pytorch": "The PyTorch model itself gives",
    "export": "The ONNX export gives",
    "onnxruntime": "ONNX Runtime, with its optimiser on, gives",
    "tensorrt": "TensorRT gives",
    "engine-file": "Your engine file gives",
    "caller": "Your deployment gives",
}


def decide(result: Result, formats: Mapping[str, str], gaps: list[str]) -> None:
    """`formats` is what each engine's outputs were rounded by; `gaps` are reasons why a pass would not be whole."""
    if broken := next((link for link in result.links if link.broken), None):
        result.verdict = "failure" if broken.state == "failed" else "mismatch"
        result.stage = broken.stage
        result.summary = _broken_summary(result, broken)
        return
    examined = [link for link in result.links if link.backend in ENGINES and link.comparisons]
    if not examined or gaps:
        lack = [link.note for link in result.links if link.backend == "tensorrt" and link.note and not examined]
        result.verdict = "incomplete"
        seen = "Nothing wrong was seen, but " + (
            "not everything could be checked." if examined else "no TensorRT output was examined."
        )
        remedy = [] if examined or gaps else ["Run this on a GPU, or pass your engine's outputs with --observed."]
        result.summary = " ".join([seen, *(gaps or lack), *remedy])
        return
    worst = max(reversed(examined), key=lambda link: LEVELS.index(link.state))
    who = {"observed": "Your recorded outputs", "engine-file": "Your engine's outputs"}.get(
        worst.backend, "TensorRT's outputs"
    )
    if worst.state == "match":
        stated = "atol" in result.case or "rtol" in result.case
        result.verdict = "match"
        result.summary = (
            f"{who} equal the reference within {'your tolerance' if stated else 'FP32 rounding'}. {_effect(worst)}"
        )
        return
    result.verdict, result.cause = "rounding", _rounding_cause(result, worst, formats[worst.backend])
    result.summary = f"{who} differ from the reference only by rounding ({_error(worst)}). {_effect(worst)}"
    if any(item.relative_band > _WIDE_BAND for item in worst.comparisons):
        result.note("The band is wide: this model magnifies rounding, so a small fault could hide in it.")


def attribute(result: Result, finding: Finding) -> None:
    """Recorded outputs can turn out to be TensorRT's fault, or nobody's for certain."""
    result.stage, result.cause, result.culprits = finding.stage, finding.cause, finding.culprits


def withhold(result: Result, link: Link, doubt: str) -> None:
    """The recorded outputs differ, but perhaps only because their input did."""
    result.verdict, result.stage, result.cause, result.culprits = "incomplete", None, None, []
    result.summary = (
        f"Your recorded outputs differ from the reference ({_error(link)}), but their input may too. {doubt}"
    )


def _rounding_cause(result: Result, link: Link, narrowest: str) -> Cause:
    strict = result.link("strict")
    cured = link.backend == "tensorrt" and strict is not None and strict.state in ("match", "rounding", "tie")
    confirmed = " In plain FP32 the difference is gone." if cured and strict and strict.state != "tie" else ""
    if link.state == "tie":
        summary = (
            "Scores that are nearly equal change places or cross a threshold under rounding, and the choice flips."
        )
        return Cause("tie", "cured" if confirmed else "reproduced", summary + confirmed)
    if narrowest == PRINTED:
        summary = (
            "Printing lost more digits than the engine does, so a small fault could hide. Save them with numpy.save."
        )
        return Cause(PRINTED, "reproduced", summary)
    how = (
        "TensorRT's default for FP32 products, keeps 10 bits of each operand"
        if narrowest == "tf32"
        else "keeps few digits"
    )
    summary = (
        f"{narrowest.upper()}{',' * (narrowest == 'tf32')} {how}. Emulating that on the CPU gives errors of this size."
    )
    return Cause(narrowest, "cured" if cured else "suspected", summary + confirmed)


def _broken_summary(result: Result, link: Link) -> str:
    if link.state == "failed":
        return f"{'Your engine file' if link.stage == 'engine-file' else 'TensorRT'} failed to give an output."
    who = _SUBJECTS[link.stage]
    if not link.comparisons:
        return "The ONNX export cannot run on an input that PyTorch takes."
    if problem := next((item.problem for item in link.comparisons if item.level == "outside" and item.problem), None):
        return f"{who} a wrong result: an output {problem}."
    beyond = "your tolerance" if "atol" in result.case or "rtol" in result.case else "what rounding explains"
    return f"{who} a wrong result ({_error(link)}), beyond {beyond}. {_effect(link)}"


def _error(link: Link) -> str:
    return f"relative error {max(item.relative_error for item in link.comparisons):.2g}"


def _effect(link: Link) -> str:
    """Of the output that suffers most."""
    pairs = zip(link.comparisons, link.effects, strict=True)
    effect = max(pairs, key=lambda pair: (LEVELS.index(pair[0].level), pair[1].changed > 0, pair[0].ratio))[1].summary
    if len(link.ratios) < 2:
        return effect
    wrong = f"; {sum(ratio > 1 for ratio in link.ratios)} of them are outside the band" * link.broken
    return f"{effect} That is in the sample with the largest error of {len(link.ratios)}{wrong}."
