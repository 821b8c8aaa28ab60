"""Where the exporter lost a constant factor, such as a divisor or a scale, puts it back."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from trtlab.cpu.interpreter import Interpreter
from trtlab.fix.problem import Candidate, Problem
from trtlab.graph import walk
from trtlab.graph.edit import replace_nodes


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields the graph with a Mul after the operator that was lowered wrongly, by the factor that fits best."""
    from_torch = problem.model.torch
    call = problem.diagnosis.call
    if from_torch is None or call is None:
        return
    from trtlab.export.intermediates import intermediates

    exported = from_torch.exported
    graph = exported.unoptimized or exported.model
    in_torch, _ = intermediates(from_torch.model, exported.program, graph, problem.feeds)
    right = in_torch[call.result].astype(np.float64)
    wrong = Interpreter(graph).run(problem.feeds, [call.result])[call.result].astype(np.float64)
    node = walk.values_by_name(graph.graph)[call.result].producer()
    if node is None or len(node.outputs) > 1 or right.shape != wrong.shape or not wrong.any():
        return
    factor = float(f"{np.vdot(wrong, right) / np.vdot(wrong, wrong):.7g}")
    scaled = replace_nodes(
        graph, [walk.name_of(node)], lambda edit: [edit.op("Mul", edit.again()[0], edit.floats(factor))]
    )
    yield Candidate(f"Multiply the result of {node.op_type} by {factor:g}, the factor that the exporter lost.", scaled)
