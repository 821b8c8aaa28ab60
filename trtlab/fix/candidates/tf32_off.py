"""Switches TF32 off."""

from collections.abc import Iterator

from trtlab.fix.problem import Candidate, Problem


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields the build without TF32, for an FP32 engine that is right in plain FP32."""
    build = problem.build
    plain = problem.evidence.plain_fp32
    if problem.stage != "tensorrt" or build.facts.precision != "fp32":
        return
    if plain is None or plain.state in ("outside", "failed"):
        return
    if build.traits.is_rtx:
        words = "Build and run without TF32: set NVIDIA_TF32_OVERRIDE=0."
        flag = None
    else:
        words = "Build without TF32: clear the builder's TF32 flag."
        flag = "--noTF32"
    yield Candidate(words, options=build.options.without_tf32(), settings={"tf32": False}, trtexec=flag)
