"""Narrows a wrong or failing graph down to the nodes that are guilty."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from trtlab.base.progress import say
from trtlab.diagnose.local_error import Survey, survey
from trtlab.diagnose.minimize import minimize, shortest_prefix
from trtlab.diagnose.probe import BudgetSpent, Outcome, Prober
from trtlab.graph import walk
from trtlab.runners.contract import EngineFailure

_MOST_ROUNDS = 5


@dataclass
class Fault:
    """Nodes that fail together on the reference's inputs. If `minimal`, none of them can be left out."""

    nodes: list[ir.Node]
    outcome: Outcome
    minimal: bool = True


OnFault = Callable[[Prober, Fault], None]


class Search:
    """Finds a fault, replaces its nodes by the reference's results, and goes on until the rest is right.

    `harmless` names nodes whose local error is known not to reach the outputs.
    """

    def __init__(self, prober: Prober, harmless: Collection[str] = (), expose: bool = True) -> None:
        self._prober, self._harmless, self._expose = prober, harmless, expose
        self.faults: list[Fault] = []
        self.survey = Survey()
        # Whether everything but the faults was seen to be right.
        self.rest_is_right = False
        self._best: Fault | None = None

    def run(self, failure: EngineFailure | None = None, on_fault: OnFault | None = None) -> list[Fault]:
        """`failure` is how the whole graph failed, or None if it ran and was wrong."""
        self._prober.expects_hang = failure is not None and failure.kind == "hang"
        with suppress(BudgetSpent):
            self._rounds(failure, on_fault)
        if self._best:
            self.faults.append(self._best)
        order = {node: index for index, node in enumerate(self._prober.nodes)}
        self.faults.sort(key=lambda fault: order[fault.nodes[-1]])
        return self.faults

    def _rounds(self, failure: EngineFailure | None, on_fault: OnFault | None) -> None:
        rest, built = list(self._prober.nodes), failure is None
        symptom: str = "wrong" if failure is None else failure.kind
        for round_number in range(_MOST_ROUNDS):
            found = self._shortcut(rest, symptom, failure)
            if not found:
                if round_number == 0 and not self._fails(rest, symptom):
                    return
                found = [self._reduce(rest, symptom)]
            self._best = None
            self.faults += found
            if on_fault and built and round_number == 0:
                on_fault(self._prober, found[0])
            guilty = {node for fault in found for node in fault.nodes}
            rest = [node for node in rest if node not in guilty]
            outcome = self._prober.run(self._prober.piece(rest)) if rest else None
            self.rest_is_right = outcome is None or outcome.symptom is None
            # The whole graph was built, so a failure of the rest comes of the cutting.
            if outcome is None or outcome.symptom is None or (built and outcome.failure):
                return
            symptom, failure = outcome.symptom, outcome.failure
            self._best = Fault(rest, outcome, minimal=False)

    def _shortcut(self, nodes: list[ir.Node], symptom: str, failure: EngineFailure | None) -> list[Fault]:
        """Tries the nodes that the parser names, or that are wrong in a build that exposes every tensor."""
        if failure is not None:
            suspects = [node for node in nodes if node.name in failure.nodes]
        elif self._expose:
            self._expose = False
            say("measuring each node's own error")
            survey(self._prober, nodes, self.survey, most_builds=self._prober.budget // 3)
            suspects = [node for node in self.survey.suspects if node.name not in self._harmless]
        else:
            return []
        confirmed: dict[tuple[str, str], Outcome] = {}
        found: list[Fault] = []
        for node in suspects:
            # One build speaks for all the suspects that are alike.
            if (kind := walk.signature(node)) not in confirmed:
                outcome = self._prober.run(self._prober.piece([node]))
                if outcome.symptom != symptom:
                    continue
                confirmed[kind] = outcome
                self._best = self._best if found else Fault([node], outcome)
            found.append(Fault([node], confirmed[kind]))
        return found

    def _reduce(self, nodes: list[ir.Node], symptom: str) -> Fault:
        say(f"narrowing down {len(nodes)} nodes")

        def fails(some: list[ir.Node]) -> bool:
            return self._fails(some, symptom)

        nodes = shortest_prefix(nodes, fails)
        if not fails(nodes[-1:]):
            feeding = set(walk.ancestors(self._prober.model.graph, map(walk.name_of, walk.writes(nodes[-1]))))
            related = [node for node in nodes if node in feeding]
            nodes = related if len(related) < len(nodes) and fails(related) else nodes
            nodes = shortest_prefix(nodes[::-1], lambda some: len(some) > 1 and fails(some[::-1]))[::-1]
            minimize(nodes, fails)
        assert self._best is not None
        return Fault(self._best.nodes, self._best.outcome)

    def _fails(self, nodes: list[ir.Node], symptom: str) -> bool:
        outcome = self._prober.run(self._prober.piece(nodes))
        if outcome.symptom == symptom:
            self._best = Fault(nodes, outcome, minimal=False)
        return outcome.symptom == symptom
