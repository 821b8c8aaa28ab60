"""Finds the smallest and least revealing piece that still shows a fault."""

from __future__ import annotations

import copy
from contextlib import suppress

from trtlab.diagnose.search.probe import BudgetSpent, Outcome, Piece, Prober
from trtlab.errors import InputError, NoReference
from trtlab.repro import disguise
from trtlab.repro.shrink import shrink

_SHRINKING_BUILDS = 20


def smallest(prober: Prober, outcome: Outcome, private: bool) -> tuple[Outcome, list[str]] | None:
    """Returns the run of the smallest piece that shows the fault, and what of the user's that still holds.

    It returns None if no piece shows the fault. With `private`, only one with random weights and inputs will do.
    """
    prober = copy.copy(prober)  # these builds have a budget of their own
    prober.builds, prober.budget = 0, _SHRINKING_BUILDS

    def still_fails(piece: Piece) -> bool:
        nonlocal outcome
        with suppress(InputError, NoReference, BudgetSpent):
            tried = prober.run(piece) if _is_valid(piece) else None
            if tried and tried.symptom == outcome.symptom:
                outcome = tried
                return True
        return False

    piece = outcome.piece
    if outcome.symptom != "hang":  # each try of a hang costs a deadline
        # Most faults depend on neither size nor values, and then one build does.
        boldest = _all_random(disguise.anonymous(shrink(piece, _is_valid)))
        if still_fails(boldest):
            return outcome, disguise.disclosed(boldest, own_weights=False, own_inputs=False)
        piece = shrink(piece, still_fails)
    piece = disguise.anonymous(piece)
    # From the least revealing: each with whether it has the user's weights, and the user's inputs.
    options = [(_all_random(piece), False, False), (disguise.with_random_weights(piece), False, True)]
    if disguise.has_weights(piece):
        options += [(disguise.with_random_inputs(piece), True, False), (piece, True, True)]
    prober.budget = prober.builds + len(options)
    for disguised, own_weights, own_inputs in options[:1] if private else options:
        if still_fails(disguised):
            return outcome, disguise.disclosed(disguised, own_weights, own_inputs)
    return None


def _is_valid(piece: Piece) -> bool:
    try:
        return all(array.size for array in piece.band.expected.values())
    except (InputError, NoReference):
        return False


def _all_random(piece: Piece) -> Piece:
    return disguise.with_random_inputs(disguise.with_random_weights(piece))
