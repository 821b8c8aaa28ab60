"""Rewrites the guilty nodes, choosing for each fault a recipe that cures its small piece."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress

from trtlab.compare.band import Band
from trtlab.diagnose.probe import Piece, Prober
from trtlab.discover import modules_of
from trtlab.errors import InputError, NoReference
from trtlab.fix.patient import Candidate, Patient
from trtlab.fix.recipe import Recipe
from trtlab.fix.remedies.mixed_precision import with_range_cured
from trtlab.graph import walk
from trtlab.runners.contract import EngineFailure
from trtlab.tensors import Shapes

ORDER = 40
Move = tuple[Recipe, list[str]]
_MOST_CANDIDATES = 6


def propose(patient: Patient) -> Iterator[Candidate]:
    subject = patient.subject
    if patient.stage != "tensorrt" or not patient.culprits or subject.torch_is_reference:
        return
    graph = subject.engine_graph
    shapes = (
        {} if subject.is_dynamic else Prober(patient.evidence.runner, graph, patient.feeds, subject.options, 0).shapes
    )
    searches = [_moves(patient, choices, piece, shapes) for choices, piece in _complaints(patient)]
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
        changed, kept = with_range_cured(patient, changed)
        words += [f"Keep {len(kept)} nodes in FP32."] * bool(kept)
        yield Candidate(" ".join(words), changed, pytorch=hints, fp32_nodes=kept)
        following = [next(search, None) for search in searches]
        if not any(following):
            return
        moves = [new or old for new, old in zip(following, moves, strict=True)]


def _complaints(patient: Patient) -> list[tuple[list[list[str]], Piece | None]]:
    """For each fault: the sets of nodes whose rewriting might cure it, and its piece if there is one."""
    faults = [fault for fault in patient.evidence.faults if fault.minimal]
    if not faults:
        nodes = [node for node in patient.subject.engine_graph.graph if node.name in patient.culprits]
        return [
            ([[str(n.name) for n in nodes if n.op_type == op]], None) for op in dict.fromkeys(n.op_type for n in nodes)
        ]
    complaints: list[tuple[list[list[str]], Piece | None]] = []
    for outcome in {id(fault.outcome): fault.outcome for fault in faults}.values():
        names = [walk.name_of(node) for fault in faults if fault.outcome is outcome for node in fault.nodes]
        alone = all(len(fault.nodes) == 1 for fault in faults if fault.outcome is outcome)
        complaints.append(([names] if alone else [[name] for name in names], outcome.piece))
    return complaints


def _moves(patient: Patient, choices: list[list[str]], piece: Piece | None, shapes: Shapes) -> Iterator[Move]:
    graph = patient.subject.engine_graph
    recipes = [recipe for module in modules_of("trtlab.fix.rewrites") for recipe in module.RECIPES]
    if not patient.live:  # nothing can be tried, so the move written for this operator is the best guess
        recipes.sort(key=lambda recipe: not recipe.ops)
    for recipe in recipes:
        for names in choices:
            if recipe.apply(graph, names, shapes) is None:
                continue
            if piece is None or _cures(patient, piece, recipe, names, shapes):
                yield recipe, names
            else:
                op = walk.node_named(graph, names[0]).op_type
                patient.tried.append(f"{recipe.words.format(op=op)} Rejected: the guilty nodes alone are still wrong.")


def _cures(patient: Patient, piece: Piece, recipe: Recipe, names: list[str], shapes: Shapes) -> bool:
    if (changed := recipe.apply(piece.model, names, shapes)) is None:
        return False
    with suppress(EngineFailure, InputError, NoReference), closing(patient.build(changed, piece.options)) as engine:
        return (
            not patient.live or Band.of(changed, piece.feeds).judge(engine.run(piece.feeds), piece.options.tf32).inside
        )
    return False
