"""Switches TF32 off."""

from collections.abc import Iterator

from trtlab.fix.problem import Candidate, Problem


def propose(problem: Problem) -> Iterator[Candidate]:
    """For an FP32 engine that is right without TF32."""
    build, plain = problem.build, problem.evidence.plain_fp32
    if problem.stage != "tensorrt" or build.facts.precision != "fp32":
        return
    if plain is None or plain.state in ("outside", "failed"):
        return
    if build.traits.is_rtx:
        words, flag = "Build and run without TF32: set NVIDIA_TF32_OVERRIDE=0.", None
    else:
        words, flag = "Build without TF32: clear the builder's TF32 flag.", "--noTF32"
    yield Candidate(words, options=build.options.without_tf32(), settings={"tf32": False}, trtexec=flag)
