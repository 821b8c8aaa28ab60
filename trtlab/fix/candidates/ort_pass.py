"""Switches off the guilty pass of ONNX Runtime's optimiser."""

from collections.abc import Iterator

from trtlab.fix.problem import Candidate, Problem


def propose(problem: Problem) -> Iterator[Candidate]:
    """The passes, or the level, that the diagnosis found."""
    passes = list(problem.diagnosis.passes)
    if problem.cause != "ort-optimizer":
        return
    if passes[0].startswith("ORT_"):
        level = passes[0]
        yield Candidate(
            f"Run ONNX Runtime at {level}.", session={"level": level}, settings={"graph_optimization_level": level}
        )
    else:
        words = f"Switch off ONNX Runtime's {' and '.join(passes)}."
        yield Candidate(words, session={"disabled": passes}, settings={"disabled_optimizers": passes})
