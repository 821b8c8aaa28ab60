"""Narrows a wrong or failing graph down to its culprits."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx_ir as ir

from trtlab.base.progress import say
from trtlab.diagnose.search.local_error import Survey, survey, survey_parts
from trtlab.diagnose.search.minimize import first_of, minimize, shortest_prefix
from trtlab.diagnose.search.probe import BudgetSpent, Outcome, Prober
from trtlab.graph import walk
from trtlab.numerics.band import Band, Judgement
from trtlab.targets.runner import EngineFailure

_MOST_ROUNDS = 5
# A graph of more parts than this is searched from the front, until it has shown this many separate faults.
_FEW = 2
# A healthy kernel may round this many times more than was emulated. Such an error is not named beside a fault
# that is `_DWARFED` times as far outside its band.
_MARGIN, _DWARFED = 3.0, 10.0


@dataclass
class Fault:
    """Nodes that fail together on the reference's inputs. If `minimal`, none of them can be left out."""

    nodes: list[ir.Node]
    outcome: Outcome
    minimal: bool = True


OnFault = Callable[[Prober, Fault], None]


class Search:
    """Finds a fault, replaces its nodes by the reference's results, and goes on until the rest is right.

    `harmless` names nodes whose local error is known not to reach the outputs. `ratio` is the whole graph's
    `clear_ratio`, which tells a culprit from a node that only rounds more than expected. `on_progress` is told
    the narrowest faults so far.
    """

    def __init__(
        self,
        prober: Prober,
        harmless: Collection[str] = (),
        expose: bool = True,
        ratio: float = 0,
        on_progress: Callable[[Sequence[Fault]], None] = lambda faults: None,
    ) -> None:
        self._prober, self._harmless, self._worst, self._on_progress = prober, harmless, ratio, on_progress
        self._unsurveyed = set(prober.nodes if expose else ())
        self.faults: list[Fault] = []
        self.survey = Survey()
        # Whether everything but the faults was seen to be right.
        self.rest_is_right = False
        self._best: Fault | None = None

    def run(self, failure: EngineFailure | None = None, on_fault: OnFault | None = None) -> list[Fault]:
        """`failure` is how the whole graph failed, or None if it ran and was wrong."""
        self._prober.expects_hang = failure is not None and failure.kind == "hang"
        self._worst = math.inf if failure else self._worst
        with suppress(BudgetSpent):
            self._rounds(failure, on_fault)
        if self._best:
            self.faults.append(self._best)
        self.faults = [fault for fault in self.faults if not self._is_faint(fault.outcome)]
        order = {node: index for index, node in enumerate(self._prober.nodes)}
        self.faults.sort(key=lambda fault: order[fault.nodes[-1]])
        return self.faults

    def _rounds(self, failure: EngineFailure | None, on_fault: OnFault | None) -> None:
        rest, built = list(self._prober.nodes), failure is None
        symptom: str = "wrong" if failure is None else failure.kind
        for round_number in range(_MOST_ROUNDS):
            named = [node for node in rest if node.name in failure.nodes] if failure else None
            found = self._wrong_alone(self._surveyed(rest, round_number) if named is None else named, symptom)
            if not found:
                if self._best is None and not self._fails(rest, symptom):
                    return
                found = [self._reduce(symptom)]
            self._best = None
            self.faults += found
            self._on_progress(self.faults)
            if on_fault and built and round_number == 0:
                on_fault(self._prober, found[0])
            culprits = {node for fault in found for node in fault.nodes}
            rest = [node for node in rest if node not in culprits]
            outcome = self._probe(rest) if rest else None
            self.rest_is_right = outcome is None or outcome.symptom is None or self._is_faint(outcome)
            # The whole graph was built, so a failure of the rest comes of the cutting.
            if self.rest_is_right or outcome is None or outcome.symptom is None or (built and outcome.failure):
                return
            symptom, failure = outcome.symptom, outcome.failure
            self._best = Fault(rest, outcome, minimal=False)

    def _surveyed(self, nodes: list[ir.Node], round_number: int) -> list[ir.Node]:
        """The nodes that are wrong in a build that exposes their tensors."""
        if not (nodes := [node for node in nodes if node in self._unsurveyed]):
            return []
        parts = survey_parts(self._prober, nodes)
        # A harmless overflow would make its part look wrong.
        if len(parts) > _FEW and round_number < _FEW and not self._harmless:
            say(f"searching {len(nodes)} nodes from the front")
            place = first_of(parts, lambda some: self._fails([node for part in some for node in part], "wrong"))
            passed, parts = (parts, []) if place is None else (parts[:place], parts[place : place + 1])
            self._unsurveyed.difference_update(*passed)
        if not parts or len(parts) > self._prober.budget // 3:
            return []
        self._unsurveyed.difference_update(*parts)
        say("measuring each node's own error")
        before = len(self.survey.suspects)
        survey(self._prober, parts, self.survey)
        return self._clear(self.survey.suspects[before:])

    def _wrong_alone(self, suspects: list[ir.Node], symptom: str) -> list[Fault]:
        confirmed: dict[tuple[str, str], Outcome] = {}
        found: list[Fault] = []
        for node in suspects:
            # One build speaks for all the suspects that are alike.
            if (kind := walk.signature(node)) not in confirmed:
                outcome = self._probe([node])
                if outcome.symptom != symptom or self._is_faint(outcome):
                    continue
                confirmed[kind] = outcome
                self._best = self._best if found else Fault([node], outcome)
            found.append(Fault([node], confirmed[kind]))
        return found

    def _clear(self, suspects: list[ir.Node]) -> list[ir.Node]:
        """Drops suspects at the edge of their band, which would otherwise be blamed with a wrong one of their kind."""
        local = {item.node: item.local for item in self.survey.errors}
        suspects = [node for node in suspects if node.name not in self._harmless]
        worst = max((local[walk.name_of(node)] for node in suspects), default=0)
        return [node for node in suspects if local[walk.name_of(node)] > min(_MARGIN, worst / _DWARFED)]

    def _reduce(self, symptom: str) -> Fault:
        assert self._best is not None
        nodes = self._best.nodes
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
        return Fault(self._best.nodes, self._best.outcome)

    def _fails(self, nodes: list[ir.Node], symptom: str) -> bool:
        outcome = self._probe(nodes)
        if fails := outcome.symptom == symptom and not self._is_faint(outcome):
            self._best = Fault(nodes, outcome, minimal=False)
            self._on_progress(self.faults or [self._best])
        return fails

    def _probe(self, nodes: list[ir.Node]) -> Outcome:
        outcome = self._prober.run(self._prober.piece(nodes), slight=max(1, min(_MARGIN, self._worst / _DWARFED)))
        if outcome.symptom == "wrong":
            self._worst = max(self._worst, clear_ratio(outcome.piece.band, outcome.judgement))
        return outcome

    def _is_faint(self, outcome: Outcome) -> bool:
        """Whether it is wrong by no more than a kernel's rounding may be, while something else is far worse."""
        ratio, band = outcome.judgement.ratio, outcome.piece.band
        if outcome.symptom != "wrong" or ratio * _DWARFED >= self._worst:
            return False
        return ratio < _MARGIN or band.under(replace(band.numerics, tf32=True)).judge(outcome.outputs).inside


def clear_ratio(band: Band, judgement: Judgement) -> float:
    """The largest error over its band, less outputs that follow a choice, where a slight error makes a huge one."""
    return max((item.ratio for item in judgement.comparisons if item.output not in band.facts.decided), default=0.0)
