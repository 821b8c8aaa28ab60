"""Switches TF32 off, first of all where the run in plain FP32 was already seen to be right."""

from collections.abc import Iterator

from trtlab.fix.problem import Candidate, Problem


def propose(problem: Problem) -> Iterator[Candidate]:
    """For an FP32 engine that is right without TF32."""
    build, strict = problem.build, problem.evidence.strict
    still_wrong = strict is not None and strict.state in ("outside", "failed")
    if problem.stage == "tensorrt" and strict and not still_wrong and build.facts.precision == "fp32":
        options, settings = build.options.without_tf32(), {"tf32": False}
        if build.traits.is_rtx:
            words = "Build and run without TF32: set NVIDIA_TF32_OVERRIDE=0."
            yield Candidate(words, options=options, settings=settings)
        else:
            words = "Build without TF32: clear the builder's TF32 flag."
            yield Candidate(words, options=options, settings=settings, trtexec="--noTF32")
