"""Rewrites the culprits, choosing for each fault a rewrite that fixes its small piece."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from trtlab.base.tensors import Shapes
from trtlab.cpu.trace import Trace
from trtlab.diagnose.search.probe import Piece
from trtlab.errors import InputError, NoReference
from trtlab.fix.candidates.mixed_precision import with_range_fixed
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.rewrites import barrier, in_fp32
from trtlab.fix.rewrites.catalogue import REWRITES
from trtlab.fix.rewrites.rewrite import Rewrite
from trtlab.graph import walk
from trtlab.numerics.band import Band
from trtlab.targets.runner import EngineFailure

_MOST_CANDIDATES = 6


class _Site(NamedTuple):
    """One fault: the sets of nodes whose rewriting might fix it, and the piece that shows it if there is one."""

    choices: list[list[str]]
    piece: Piece | None


class _Application(NamedTuple):
    """A rewrite, and the nodes to apply it to."""

    rewrite: Rewrite
    names: list[str]


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields the graph with one working rewrite for each fault, and then with the next that works, and so on."""
    if problem.stage != "tensorrt" or not problem.culprits or problem.reference.is_torch:
        return
    shapes = {} if problem.model.is_dynamic else Trace(problem.build.graph, problem.feeds).shapes
    searches = [_applications(problem, site, shapes) for site in _sites(problem)]
    applications: list[_Application | None] = [None] * len(searches)
    for _ in range(_MOST_CANDIDATES):
        following = [next(search, None) for search in searches]
        if not any(following):
            return
        # A fault that has run out of rewrites keeps its last.
        applications = [new or old for new, old in zip(following, applications, strict=True)]
        yield with_range_fixed(
            problem, _candidate(problem, [application for application in applications if application], shapes)
        )


def _candidate(problem: Problem, applications: list[_Application], shapes: Shapes) -> Candidate:
    """Returns the graph with all those rewrites applied."""
    graph = problem.build.graph
    words = []
    for rewrite, names in applications:
        op = walk.node_named(problem.build.graph, names[0]).op_type
        graph = rewrite.apply(graph, names, shapes) or graph
        words.append(rewrite.words.format(op=op if len(names) == 1 else f"{len(names)} {op} nodes"))
    hints = dict.fromkeys(application.rewrite.pytorch for application in applications if application.rewrite.pytorch)
    return Candidate(" ".join(words), graph, pytorch="\n".join(hints) or None)


def _sites(problem: Problem) -> list[_Site]:
    """Returns a site for each failing piece or, where nothing was searched, for each of the culprits' operators."""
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
        choices = [names] if each_alone else [[name] for name in names]
        sites.append(_Site(choices, outcome.piece))
    return sites


def _applications(problem: Problem, site: _Site, shapes: Shapes) -> Iterator[_Application]:
    """Yields the rewrites that apply and that fix the site's piece. Those that fail are added to `problem.tried`."""
    graph = problem.build.graph
    choices, piece = site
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
            if piece is None or _fixes(problem, piece, rewrite, names, shapes):
                yield _Application(rewrite, names)
            else:
                op = walk.node_named(graph, names[0]).op_type
                problem.tried.append(f"{rewrite.words.format(op=op)} Rejected: the culprits alone are still wrong.")


def _fixes(problem: Problem, piece: Piece, rewrite: Rewrite, names: list[str], shapes: Shapes) -> bool:
    """Returns whether the rewritten piece builds and, where engines can run, is right."""
    changed = rewrite.apply(piece.model, names, shapes)
    if changed is None:
        return False
    with suppress(EngineFailure, InputError, NoReference), closing(problem.engine_of(changed, piece.options)) as engine:
        if not problem.live:
            return True
        band = Band.of(changed, piece.feeds, piece.options.numerics)
        return band.judge(engine.run(piece.feeds)).inside
    return False
