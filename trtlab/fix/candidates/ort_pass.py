"""Switches off the pass of ONNX Runtime's optimiser that is at fault."""

from collections.abc import Iterator

from trtlab.fix.problem import Candidate, Problem


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields a session without the passes that the diagnosis blames, or at the level that it found right."""
    passes = list(problem.diagnosis.passes)
    if problem.cause != "ort-optimizer":
        return
    if passes[0].startswith("ORT_"):
        level = passes[0]
        words = f"Run ONNX Runtime at {level}."
        yield Candidate(words, session={"level": level}, settings={"graph_optimization_level": level})
    else:
        words = f"Switch off ONNX Runtime's {' and '.join(passes)}."
        yield Candidate(words, session={"disabled": passes}, settings={"disabled_optimizers": passes})
