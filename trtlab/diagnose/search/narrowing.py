"""Narrows a wrong or failing graph down to its culprits."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.progress import say
from trtlab.diagnose.search.local_error import Survey, survey, survey_segments
from trtlab.diagnose.search.minimize import first_of, minimize, shortest_prefix
from trtlab.diagnose.search.probe import BudgetSpent, Outcome, Piece, Prober
from trtlab.graph import walk
from trtlab.numerics.band import Band, Judgement
from trtlab.targets.runner import EngineFailure

_MOST_ROUNDS = 5
# A graph of more segments than this is searched from the front, until it has shown this many separate faults.
_FEW = 2


@dataclass
class Fault:
    """Nodes that fail together on the reference's inputs. If `minimal`, none of them can be left out."""

    nodes: list[ir.Node]
    outcome: Outcome
    minimal: bool = True


OnFault = Callable[[Prober, Fault], None]


class Search:
    """Finds a fault, replaces its nodes by the reference's results, and goes on until the rest is right.

    Args:
        prober: Builds and runs pieces of the graph.
        harmless: The names of nodes whose own error is known not to reach the outputs.
        expose: Whether to start by measuring each node's own error, in a build that exposes every tensor.
        ratio: The whole graph's `clear_ratio`. It tells a culprit from a node that only rounds more than expected.
        on_progress: Is called with the narrowest faults so far.
    """

    def __init__(
        self,
        prober: Prober,
        harmless: Collection[str] = (),
        expose: bool = True,
        ratio: float = 0,
        on_progress: Callable[[Sequence[Fault]], None] = lambda faults: None,
    ) -> None:
        self._prober = prober
        self._harmless = harmless
        self._worst = ratio
        self._on_progress = on_progress
        self._unsurveyed = set(prober.nodes if expose else ())
        self.faults: list[Fault] = []
        self.survey = Survey()
        # Whether everything but the faults was seen to be right.
        self.rest_is_right = False
        # The smallest failing piece so far of the fault that is being narrowed down.
        self._best: Fault | None = None

    def run(self, failure: EngineFailure | None = None, on_fault: OnFault | None = None) -> list[Fault]:
        """Returns the faults that were found within the budget, in the graph's order.

        Args:
            failure: How the whole graph failed, or None if it ran and was wrong.
            on_fault: Is called with the first wrong result that is pinned down, before the search goes on.
        """
        self._prober.expects_hang = failure is not None and failure.kind == "hang"
        if failure:
            self._worst = math.inf
        with suppress(BudgetSpent):
            self._rounds(failure, on_fault)
        if self._best:
            self.faults.append(self._best)
        self.faults = [fault for fault in self.faults if not self._is_faint(fault.outcome)]
        order = {node: index for index, node in enumerate(self._prober.nodes)}
        self.faults.sort(key=lambda fault: order[fault.nodes[-1]])
        return self.faults

    def _rounds(self, failure: EngineFailure | None, on_fault: OnFault | None) -> None:
        """Adds to `faults` in each round, and runs the remaining nodes to see whether there are more."""
        rest = list(self._prober.nodes)
        was_built = failure is None
        symptom: str = "wrong" if failure is None else failure.kind
        for round_number in range(_MOST_ROUNDS):
            if failure:
                suspects = [node for node in rest if node.name in failure.nodes]
            else:
                suspects = self._surveyed(rest, round_number)
            found = self._wrong_alone(suspects, symptom)
            if not found:
                if self._best is None and not self._fails(rest, symptom):
                    return
                found = [self._reduce(symptom)]
            self._best = None
            self.faults += found
            self._on_progress(self.faults)
            culprits = {node for fault in found for node in fault.nodes}
            rest = [node for node in rest if node not in culprits]
            remainder = self._prober.piece(rest) if rest else None
            if on_fault and was_built and round_number == 0:
                if remainder:
                    remainder.work_ahead()
                on_fault(self._prober, found[0])

            outcome = self._run(remainder) if remainder else None
            if outcome is None or outcome.symptom is None or self._is_faint(outcome):
                self.rest_is_right = True
                return
            if was_built and outcome.failure:  # the whole graph did build, so this comes of the cutting
                return
            symptom = outcome.symptom
            failure = outcome.failure
            self._best = Fault(rest, outcome, minimal=False)

    def _surveyed(self, nodes: list[ir.Node], round_number: int) -> list[ir.Node]:
        """Returns the nodes that are wrong in a build that exposes their tensors."""
        nodes = [node for node in nodes if node in self._unsurveyed]
        if not nodes:
            return []
        segments = survey_segments(self._prober, nodes)
        # A harmless overflow would make its segment look wrong.
        if len(segments) > _FEW and round_number < _FEW and not self._harmless:
            say(f"searching {len(nodes)} nodes from the front")
            segments = self._first_wrong(segments)
        if not segments or len(segments) > self._prober.budget // 3:
            return []
        self._unsurveyed.difference_update(*segments)
        say("measuring each node's own error")
        before = len(self.survey.suspects)
        survey(self._prober, segments, self.survey)
        return self._clearly_wrong(self.survey.suspects[before:])

    def _first_wrong(self, segments: list[list[ir.Node]]) -> list[list[ir.Node]]:
        """Returns a list of the first wrong segment, if there is one. Those before it need no survey any more."""

        def is_wrong(some: list[list[ir.Node]]) -> bool:
            return self._fails([node for segment in some for node in segment], "wrong")

        index = first_of(segments, is_wrong)
        if index is None:
            index = len(segments)
        self._unsurveyed.difference_update(*segments[:index])
        return segments[index : index + 1]

    def _wrong_alone(self, suspects: list[ir.Node], symptom: str) -> list[Fault]:
        """Returns a fault for each suspect that shows the symptom when it is built on its own."""
        confirmed: dict[tuple[str, str], Outcome] = {}
        found: list[Fault] = []
        for node in suspects:
            # One build speaks for all the suspects that are alike.
            kind = walk.signature(node)
            if kind not in confirmed:
                outcome = self._probe([node])
                if outcome.symptom != symptom or self._is_faint(outcome):
                    continue
                confirmed[kind] = outcome
                if not found:
                    self._best = Fault([node], outcome)
            found.append(Fault([node], confirmed[kind]))
        return found

    def _clearly_wrong(self, suspects: list[ir.Node]) -> list[ir.Node]:
        """Drops suspects at the edge of their band, which would otherwise be blamed with a wrong one of their kind."""
        local = {item.node: item.local for item in self.survey.errors}
        suspects = [node for node in suspects if node.name not in self._harmless]
        worst = max((local[walk.name_of(node)] for node in suspects), default=0)
        return [node for node in suspects if local[walk.name_of(node)] > _faint_limit(worst)]

    def _reduce(self, symptom: str) -> Fault:
        """Shrinks the failing piece from its end, from its start and then node by node, and returns it."""
        assert self._best is not None
        nodes = self._best.nodes
        say(f"narrowing down {len(nodes)} nodes")

        def fails(some: list[ir.Node]) -> bool:
            return self._fails(some, symptom)

        nodes = shortest_prefix(nodes, fails)
        if not fails(nodes[-1:]):
            feeding = set(walk.ancestors(self._prober.model.graph, map(walk.name_of, walk.writes(nodes[-1]))))
            related = [node for node in nodes if node in feeding]
            if len(related) < len(nodes) and fails(related):
                nodes = related
            nodes = shortest_prefix(nodes[::-1], lambda some: len(some) > 1 and fails(some[::-1]))[::-1]
            minimize(nodes, fails)
        return Fault(self._best.nodes, self._best.outcome)

    def _fails(self, nodes: list[ir.Node], symptom: str) -> bool:
        """Returns whether the nodes show the symptom. If so, they become the smallest failing piece so far."""
        outcome = self._probe(nodes)
        fails = outcome.symptom == symptom and not self._is_faint(outcome)
        if fails:
            self._best = Fault(nodes, outcome, minimal=False)
            self._on_progress(self.faults or [self._best])
        return fails

    def _probe(self, nodes: list[ir.Node]) -> Outcome:
        return self._run(self._prober.piece(nodes))

    def _run(self, piece: Piece) -> Outcome:
        outcome = self._prober.run(piece, slight=max(1, _faint_limit(self._worst)))
        if outcome.symptom == "wrong":
            self._worst = max(self._worst, clear_ratio(outcome.piece.band, outcome.judgement))
        return outcome

    def _is_faint(self, outcome: Outcome) -> bool:
        """Returns whether a piece is wrong by no more than a kernel may round, while something else is far worse."""
        ratio = outcome.judgement.ratio
        if outcome.symptom != "wrong" or ratio * thresholds.FAR_WORSE_FACTOR >= self._worst:
            return False
        if ratio < thresholds.FAINT_RATIO:
            return True
        band = outcome.piece.band
        return band.under(replace(band.numerics, tf32=True)).judge(outcome.outputs).inside


def clear_ratio(band: Band, judgement: Judgement) -> float:
    """Returns the largest error ÷ band among the outputs.

    Outputs that follow a choice, such as TopK's, are left out, since a slight error makes a huge one there.
    """
    ratios = [item.ratio for item in judgement.comparisons if item.output not in band.facts.decided]
    return max(ratios, default=0.0)


def _faint_limit(worst: float) -> float:
    """Returns the error ÷ band up to which a node is not blamed, given the worst that was seen."""
    return min(thresholds.FAINT_RATIO, worst / thresholds.FAR_WORSE_FACTOR)
