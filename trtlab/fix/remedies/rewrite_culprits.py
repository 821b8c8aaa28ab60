"""Rewrites the guilty nodes, choosing for each fault a recipe that cures its small piece."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress

from trtlab.base.tensors import Shapes
from trtlab.compare.band import Band
from trtlab.diagnose.probe import Piece
from trtlab.errors import InputError, NoReference
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.recipe import Recipe
from trtlab.fix.recipes import RECIPES
from trtlab.fix.remedies.mixed_precision import with_range_cured
from trtlab.fix.rewrites import barrier, in_fp32
from trtlab.graph import walk
from trtlab.runners.contract import EngineFailure
from trtlab.runners.cpu.trace import Trace

Move = tuple[Recipe, list[str]]
_MOST_CANDIDATES = 6


def propose(problem: Problem) -> Iterator[Candidate]:
    """Each candidate takes the next recipe that works for every fault."""
    subject = problem.subject
    if problem.stage != "tensorrt" or not problem.culprits or subject.torch_is_reference:
        return
    graph = problem.build.graph
    shapes = {} if subject.is_dynamic else Trace(graph, problem.feeds).shapes
    searches = [_moves(problem, choices, piece, shapes) for choices, piece in _fault_groups(problem)]
    moves = [next(search, None) for search in searches]
    for _ in range(_MOST_CANDIDATES):
        chosen = [move for move in moves if move]
        changed, words = graph, []
        for recipe, names in chosen:
            op = walk.node_named(graph, names[0]).op_type
            changed = recipe.apply(changed, names, shapes) or changed
            words.append(recipe.words.format(op=op if len(names) == 1 else f"{len(names)} {op} nodes"))
        if not chosen:
            return
        hints = "\n".join(dict.fromkeys(recipe.pytorch for recipe, _ in chosen if recipe.pytorch)) or None
        yield with_range_cured(problem, Candidate(" ".join(words), changed, pytorch=hints))
        following = [next(search, None) for search in searches]
        if not any(following):
            return
        moves = [new or old for new, old in zip(following, moves, strict=True)]


def _fault_groups(problem: Problem) -> list[tuple[list[list[str]], Piece | None]]:
    """For each fault: the sets of nodes whose rewriting might cure it, and its piece if there is one."""
    faults = [fault for fault in problem.diagnosis.faults if fault.minimal]
    if not faults:
        nodes = [node for node in problem.build.graph.graph if node.name in problem.culprits]
        return [
            ([[str(n.name) for n in nodes if n.op_type == op]], None) for op in dict.fromkeys(n.op_type for n in nodes)
        ]
    groups: list[tuple[list[list[str]], Piece | None]] = []
    for outcome in {id(fault.outcome): fault.outcome for fault in faults}.values():
        names = [walk.name_of(node) for fault in faults if fault.outcome is outcome for node in fault.nodes]
        alone = all(len(fault.nodes) == 1 for fault in faults if fault.outcome is outcome)
        groups.append(([names] if alone else [[name] for name in names], outcome.piece))
    return groups


def _moves(problem: Problem, choices: list[list[str]], piece: Piece | None, shapes: Shapes) -> Iterator[Move]:
    graph = problem.build.graph
    # The builder may ignore a Cast, so under weak typing FP32 is left to the precision constraints.
    recipes = [item for item in RECIPES if problem.build.numerics.typing == "strong" or item not in in_fp32.RECIPES]
    if len(choices) > 1:  # only nodes that are wrong together can be kept apart
        recipes.sort(key=lambda recipe: recipe not in barrier.RECIPES)
    else:
        recipes = [item for item in recipes if item not in barrier.RECIPES]
    if not problem.live:  # nothing can be tried, so the move written for this operator is the best guess
        recipes.sort(key=lambda recipe: not recipe.ops)
    for recipe in recipes:
        # What follows the last node is no part of the fault.
        for names in choices[:-1] if recipe in barrier.RECIPES else choices:
            if recipe.apply(graph, names, shapes) is None:
                continue
            if piece is None or _cures(problem, piece, recipe, names, shapes):
                yield recipe, names
            else:
                op = walk.node_named(graph, names[0]).op_type
                problem.tried.append(f"{recipe.words.format(op=op)} Rejected: the guilty nodes alone are still wrong.")


def _cures(problem: Problem, piece: Piece, recipe: Recipe, names: list[str], shapes: Shapes) -> bool:
    if (changed := recipe.apply(piece.model, names, shapes)) is None:
        return False
    with suppress(EngineFailure, InputError, NoReference), closing(problem.engine_of(changed, piece.options)) as engine:
        return (
            not problem.live
            or Band.of(changed, piece.feeds, piece.options.numerics).judge(engine.run(piece.feeds)).inside
        )
    return False
