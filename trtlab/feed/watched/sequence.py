"""Checks that each call follows from the one before it: its state, its position ids and its attention mask."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from trtlab.base.tensors import Tensors, cast, digest_of
from trtlab.feed.watched import state
from trtlab.feed.watched.decoding import Decoder
from trtlab.feed.watched.state import Relation, Step

# How many calls back the step before is looked for, since a program may take turns with several sequences.
_TURNS = 4


@dataclass(frozen=True)
class Break:
    """A call that does not follow from the one before it."""

    # The id of the cause, and what is wrong.
    id: str
    words: str
    # The inputs that it should have got in place of its own.
    right: Tensors = field(repr=False)
    # False if a program might do this on purpose.
    is_certain: bool = True


class CallSequence:
    """Follows the state through a model's calls.

    Args:
        count: how many calls there are.
        read: gives a call by its index.
    """

    def __init__(self, count: int, read: Callable[[int], Step]) -> None:
        self._read = functools.lru_cache(_TURNS + 2)(read)
        first = self._read(0)
        self._first = first.inputs
        self.decoder = Decoder.of(first.inputs)
        self._named = state.pairs_by_name(first)
        self._seen = state.pairs_by_values(map(self._read, range(count)))
        # For each state's input, the output that gives it.
        self.pairs = self._seen | self._named
        self.breaks: dict[int, Break] = {}
        # For each call that continues a sequence, the call before it there.
        self.previous: dict[int, int] = {}
        self.notes: dict[str, None] = {}
        # The position ids and masks that a call should have got. They decide those of the next.
        self._advanced: dict[int, Tensors] = {}
        for index in range(1, count if self.pairs else 0):
            self._check(index)

    def _check(self, index: int) -> None:
        inputs = self._read(index).inputs
        before = self._read(index - 1)
        if inputs.keys() != before.inputs.keys() or digest_of(inputs) == digest_of(before.inputs):
            return  # a call that is repeated, to warm up or to measure
        found = state.relations(inputs, before, self._first, self.pairs)
        kinds = set(found.values())
        earlier = self._earlier_turn(index) if kinds & {"other", "reshaped"} else None
        if not kinds:
            return
        if kinds == {"carried"} or earlier is not None:
            self._check_advance(index, index - 1 if earlier is None else earlier)
        elif "reshaped" in kinds and kinds <= {"reshaped", "carried"}:
            self.notes["The program changes the shape of the state between calls, so its values were not followed."] = (
                None
            )
            # A state that was cut short may rightly go back, and a buffer for the longest text may not.
            is_buffer = all(inputs[name].size >= before.outputs[self.pairs[name]].size for name in found)
            if is_buffer and self.decoder.continues(before, inputs):
                self._check_advance(index, index - 1)
        else:
            self._check_lost_state(index, found)

    def _earlier_turn(self, index: int) -> int | None:
        """Returns an earlier call than the last whose state this one got."""
        inputs = self._read(index).inputs
        for earlier in range(index - 2, max(index - 2 - _TURNS, -1), -1):
            if set(state.relations(inputs, self._read(earlier), self._first, self.pairs).values()) == {"carried"}:
                note = (
                    "Calls got the state of an earlier call than the last. That is right for several sequences in "
                    "turn. For one sequence, the state arrives late."
                )
                self.notes[note] = None
                return earlier
        return None

    def _check_advance(self, index: int, previous: int) -> None:
        """Checks the position ids and the mask of a call that continues `previous`."""
        self.previous[index] = previous
        inputs = self._read(index).inputs
        before = self._read(previous).inputs | self._advanced.get(previous, {})
        masks = self.decoder.advanced_masks(before, inputs)
        positions = self.decoder.advanced_positions(before, inputs | masks)
        self._advanced[index] = positions | masks
        if positions:
            name = next(iter(positions))
            got, right = inputs[name].flat[0], positions[name].flat[0]
            how = "stop advancing" if got == before[name].max() else "do not follow those of the call before"
            words = f"the position ids {how}: it got position {got} where {right} comes next"
            self.breaks[index] = Break("position-ids", words, self._advanced[index])
        elif masks:
            words = "the attention mask does not advance: it lets in no more tokens than in the call before"
            self.breaks[index] = Break("attention-mask", words, masks)

    def _check_lost_state(self, index: int, found: dict[str, Relation]) -> None:
        """Decides whether a call that did not get the last state starts anew, or has lost it."""
        inputs, before = self._read(index).inputs, self._read(index - 1)
        kinds = set(found.values())
        wrong = [name for name, kind in found.items() if kind != "carried"]
        continues = self.decoder.continues(before, inputs)
        is_named = set(wrong) <= self._named.keys()
        if "swapped" in kinds:
            words, is_certain = "parts of the state have changed places since the call before gave them", True
        elif "carried" in kinds:
            if not (is_named or kinds == {"carried", "kept"}):
                return
            words = f"{len(wrong)} of the {len(found)} state tensors are not those that the call before gave"
            is_certain = continues or "other" not in kinds
        elif "kept" in kinds:
            words = "the state is not updated: it got what the call before got, and not what that gave"
            is_certain = continues or len(self.previous) > 1
        elif continues:
            how = "is the initial one again" if kinds == {"initial"} else "is not what the call before gave"
            words, is_certain = f"the text goes on, and the state {how}", True
        elif kinds == {"initial"} and is_named and not (self._seen or self.decoder.tokens):
            words, is_certain = "the state is the initial one, as in every call, and never what came out", False
        else:
            return  # a new sequence
        given = {name: before.outputs[self.pairs[name]] for name in wrong}
        right = {name: cast(array, inputs[name].dtype) for name, array in given.items()}
        self._check_advance(index, index - 1)
        if any(array.shape != inputs[name].shape for name, array in right.items()):
            # A longer cache needs the mask that goes with it, whatever earlier calls should have got.
            self._advanced[index] |= self.decoder.longer_masks(before.inputs, inputs)
        self.breaks[index] = Break("state", words, right | self._advanced[index], is_certain)
