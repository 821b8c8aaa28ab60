"""Rewrites the guilty nodes, choosing for each fault a rewrite that cures its small piece."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from trtlab.base.tensors import Shapes
from trtlab.cpu.trace import Trace
from trtlab.diagnose.search.probe import Piece
from trtlab.errors import InputError, NoReference
from trtlab.fix.candidates.mixed_precision import with_range_cured
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.rewrites import barrier, in_fp32
from trtlab.fix.rewrites.catalogue import REWRITES
from trtlab.fix.rewrites.rewrite import Rewrite
from trtlab.graph import walk
from trtlab.numerics.band import Band
from trtlab.targets.runner import EngineFailure

_MOST_CANDIDATES = 6


class _Site(NamedTuple):
    """One fault: the sets of nodes whose rewriting might cure it, and the piece that shows it if there is one."""

    choices: list[list[str]]
    piece: Piece | None


class _Move(NamedTuple):
    """A rewrite, and the nodes to apply it to."""

    rewrite: Rewrite
    names: list[str]


def propose(problem: Problem) -> Iterator[Candidate]:
    """Each candidate takes the next rewrite that works for every fault."""
    if problem.stage != "tensorrt" or not problem.culprits or problem.reference.is_torch:
        return
    shapes = {} if problem.model.is_dynamic else Trace(problem.build.graph, problem.feeds).shapes
    searches = [_moves(problem, site, shapes) for site in _sites(problem)]
    moves: list[_Move | None] = [None] * len(searches)
    for _ in range(_MOST_CANDIDATES):
        following = [next(search, None) for search in searches]
        if not any(following):
            return
        # A fault that has run out of rewrites keeps its last.
        moves = [new or old for new, old in zip(following, moves, strict=True)]
        yield with_range_cured(problem, _candidate(problem, [move for move in moves if move], shapes))


def _candidate(problem: Problem, moves: list[_Move], shapes: Shapes) -> Candidate:
    graph, words = problem.build.graph, []
    for rewrite, names in moves:
        op = walk.node_named(problem.build.graph, names[0]).op_type
        graph = rewrite.apply(graph, names, shapes) or graph
        words.append(rewrite.words.format(op=op if len(names) == 1 else f"{len(names)} {op} nodes"))
    hints = dict.fromkeys(move.rewrite.pytorch for move in moves if move.rewrite.pytorch)
    return Candidate(" ".join(words), graph, pytorch="\n".join(hints) or None)


def _sites(problem: Problem) -> list[_Site]:
    """One for each failing piece or, where nothing was searched, for each guilty operator."""
    faults = [fault for fault in problem.diagnosis.faults if fault.minimal]
    if not faults:
        by_op: dict[str, list[str]] = {}
        for node in problem.build.graph.graph:
            if node.name in problem.culprits:
                by_op.setdefault(node.op_type, []).append(walk.name_of(node))
        return [_Site([names], None) for names in by_op.values()]
    sites = []
    for outcome in {id(fault.outcome): fault.outcome for fault in faults}.values():
        own = [fault for fault in faults if fault.outcome is outcome]
        names = [walk.name_of(node) for fault in own for node in fault.nodes]
        # Nodes that are each wrong alone all need the rewrite. Of nodes that are wrong together, any one may do.
        each_alone = all(len(fault.nodes) == 1 for fault in own)
        sites.append(_Site([names] if each_alone else [[name] for name in names], outcome.piece))
    return sites


def _moves(problem: Problem, site: _Site, shapes: Shapes) -> Iterator[_Move]:
    """Those that apply and that cure the site's piece. The others are added to what was tried."""
    graph, (choices, piece) = problem.build.graph, site
    # The builder may ignore a Cast, so under weak typing FP32 is left to the precision constraints.
    rewrites = [item for item in REWRITES if problem.build.numerics.typing == "strong" or item not in in_fp32.REWRITES]
    if len(choices) > 1:  # only nodes that are wrong together can be kept apart
        rewrites.sort(key=lambda rewrite: rewrite not in barrier.REWRITES)
    else:
        rewrites = [item for item in rewrites if item not in barrier.REWRITES]
    if not problem.live:  # nothing can be tried, so the rewrite written for this operator is the best guess
        rewrites.sort(key=lambda rewrite: not rewrite.ops)
    for rewrite in rewrites:
        # What follows the last node is no part of the fault.
        for names in choices[:-1] if rewrite in barrier.REWRITES else choices:
            if rewrite.apply(graph, names, shapes) is None:
                continue
            if piece is None or _cures(problem, piece, rewrite, names, shapes):
                yield _Move(rewrite, names)
            else:
                op = walk.node_named(graph, names[0]).op_type
                problem.tried.append(f"{rewrite.words.format(op=op)} Rejected: the guilty nodes alone are still wrong.")


def _cures(problem: Problem, piece: Piece, rewrite: Rewrite, names: list[str], shapes: Shapes) -> bool:
    """Whether the rewritten piece builds and, where engines can run, is right."""
    if (changed := rewrite.apply(piece.model, names, shapes)) is None:
        return False
    with suppress(EngineFailure, InputError, NoReference), closing(problem.engine_of(changed, piece.options)) as engine:
        return (
            not problem.live
            or Band.of(changed, piece.feeds, piece.options.numerics).judge(engine.run(piece.feeds)).inside
        )
    return False
