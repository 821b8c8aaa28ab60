"""A watched program's calls as samples. Each is the input that its call should have got."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base.parsers import Source
from trtlab.base.tensors import Shapes, Tensors, digest_of, is_float
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.feed.deployment import Deployment
from trtlab.feed.inputs import Samples
from trtlab.feed.watched.calls import Interface, ModelCalls
from trtlab.feed.watched.padding import padded_like
from trtlab.feed.watched.pairing import Place, find_places, is_same, rows_in
from trtlab.feed.watched.sequence import Break, CallSequence
from trtlab.feed.watched.state import Step
from trtlab.result import Note

# The user's samples past this many for each row of the recorded calls are not read.
_SAMPLES_FOR_A_ROW = 8
# An input whose end is that of the call before, for this share of it, is pointed out.
_LEFT_SHARE = 0.1


class CallSamples(Samples):
    """One sample for each call: what the call got, unless the user's inputs or the calls before it say otherwise.

    Args:
        case: its `inputs`, if it has any, say what the calls should have got.
        interface: the model's.
        calls: the model's calls, of which there must be one.
    """

    def __init__(self, case: Case, interface: Interface, calls: ModelCalls) -> None:
        self.calls = calls
        self._unchecked: list[Note] = []
        self.sequence = CallSequence(len(calls), lambda call: Step(calls.inputs(call), calls.outputs(call)))
        self.meant = _read_meant(case, interface, calls) if case.inputs else None
        # For each call, where the user's samples belong in it.
        self.places: dict[int, list[Place]] = defaultdict(list)
        for place in self._find_places():
            self.places[place.call].append(place)
        self._has_results = bool(case.observed or case.labels)
        # The index of the call that each sample stands for.
        self.indices = self._choose_calls()

        # The base class is given the first sample only, so that it neither draws a random one nor reads the user's.
        first = Source(None, [self._read(0)])
        plain = Case(model=case.model, inputs=(first,))
        super().__init__(plain, interface.inputs, interface.optional, interface.float_type)
        self.labels = [self._label(sample) for sample in range(len(self.indices))]
        self.notes |= dict.fromkeys(calls.notes()) | self.sequence.notes
        if self.meant:
            self.from_images = self.meant.from_images
            self.notes |= self.meant.notes
        for remark in self._remarks():
            self.note(remark)

    def got(self, sample: int) -> Tensors:
        """Returns what the sample's call really got."""
        return self.calls.inputs(self.indices[sample])

    def wrong_inputs(self, sample: int) -> list[str]:
        """Returns the names of the inputs that the sample's call got wrong."""
        got = self.got(sample)
        return [name for name, right in self[sample].items() if not is_same(got[name], right)]

    def break_at(self, sample: int) -> Break | None:
        """Returns how the sample's call fails to follow from the call before it, if it does."""
        found = self.sequence.breaks.get(self.indices[sample])
        return found if found and not found.right.keys().isdisjoint(self.wrong_inputs(sample)) else None

    def is_paired_for_certain(self, sample: int) -> bool:
        """Returns whether the sample's call is surely the one that the user's input was meant for."""
        return all(place.is_certain for place in self.places.get(self.indices[sample], ()))

    def path(self, index: int) -> Path | None:
        """Returns the file of the user's that the sample's call was meant to get."""
        places = self.places.get(self.indices[index]) if index < len(self.indices) else None
        return self.meant.path(places[0].sample) if self.meant and places else None

    def truth(self, index: int) -> Any:
        """Returns the labels that came with the user's sample."""
        places = self.places.get(self.indices[index])
        return self.meant.truth(places[0].sample) if self.meant and places else None

    def drop_corrections(self, can_run: Callable[[Tensors], bool]) -> None:
        """Judges a call on what it got, and never passes it, if the model does not take what it should have got."""
        for call, found in list(self.sequence.breaks.items()):
            got = self.calls.inputs(call)
            is_reshaped = any(array.shape != got[name].shape for name, array in found.right.items())
            if is_reshaped and not can_run(self.right_inputs(call)):
                self._unchecked.append(Note(f"In call {call + 1}, {self.sequence.breaks.pop(call).words}."))

    def gaps(self) -> Iterator[Note]:
        """Yields each reason why the calls cannot pass, even if all their outputs are right."""
        yield from self.calls.gaps()
        yield from self._unchecked[:1]
        for call, record in enumerate(self.calls.records):
            if not record.synchronous and any(tensor.changed for tensor in record.tensors):
                yield Note(
                    f"An input of call {call + 1} was still being written while the engine ran. "
                    "Copy it on the engine's stream, or wait for the copy before the call."
                )
                break
        for sample, call in enumerate(self.indices):
            if any(is_float(array) and np.isnan(array).any() for array in self[sample].values()):
                yield Note(f"An input of call {call + 1} holds NaN. Look for a buffer that was never filled.")
                break
        placed = {place.sample for places in self.places.values() for place in places}
        if self.meant and not self.calls.is_limited and (left := len(self.meant) - len(placed)):
            yield Note(f"No call was seen for {left} of your {len(self.meant)} inputs.")

    def right_inputs(self, call: int) -> Tensors:
        """Returns what a call should have got, by its index among the model's calls."""
        got = self.calls.inputs(call)
        found = self.sequence.breaks.get(call)
        right = got | (found.right if found else {})
        for place in self.places.get(call, ()):
            for name, array in padded_like(self._meant(place.sample), rows_in(got, place.rows)).items():
                if name in got:
                    right[name] = _with_rows(right[name] if place.rows.stop else got[name], place.rows, array)
        return right

    def _read(self, index: int) -> Tensors:
        return self.right_inputs(self.indices[index])

    def _meant(self, sample: int) -> Tensors:
        """Returns one of the user's samples. An image that was repeated to fill a fixed batch is there once."""
        assert self.meant is not None
        feeds = self.meant[sample]
        if not self.meant.from_images:
            return feeds
        return {
            name: array[:1] if array.ndim == 4 and (array == array[:1]).all() else array
            for name, array in feeds.items()
        }

    def _find_places(self) -> list[Place]:
        if not self.meant:
            return []
        rows = sum(max(record.tensors[0].shape[:1] or (1,)) for record in self.calls.records)
        count = min(len(self.meant), _SAMPLES_FOR_A_ROW * rows)
        meant = [self._meant(sample) for sample in range(count)]
        has_gaps = any(True for _ in self.calls.gaps())
        places = find_places(meant, len(self.calls), self.calls.inputs, has_gaps or self.calls.is_limited)
        # Beside calls that were not seen, one that is unlike every sample has only warmed the engine up.
        return [place for place in places if place.is_certain or not has_gaps]

    def _choose_calls(self) -> list[int]:
        """Returns the calls to judge. Final results and labels go with the user's samples, so then those decide."""
        calls = range(len(self.calls))
        if self._has_results and self.places:
            last = {place.sample: place.call for call in calls for place in self.places.get(call, ())}
            return list(dict.fromkeys(last[sample] for sample in sorted(last)))
        if self._has_results:
            return list(calls)
        distinct: dict[object, int] = {}
        for call in calls[self._warm_ups :]:
            meant = tuple(place.sample for place in self.places.get(call, ()))
            distinct.setdefault((digest_of(self.calls.inputs(call)), digest_of(self.calls.outputs(call)), meant), call)
        return list(distinct.values())

    @property
    def _warm_ups(self) -> int:
        """How many calls come before those that got the user's samples. They may hold anything, such as NaN."""
        first = min(self.places, default=0)
        return first if first + len(self.places) == len(self.calls) and not self.sequence.pairs else 0

    def _label(self, sample: int) -> str:
        path = self.path(sample)
        return f"call {self.indices[sample] + 1}" + (f", {path.name}" if path else "")

    def _remarks(self) -> Iterator[str]:
        """Yields which calls are left out, and what looks like a stale buffer but may be meant so."""
        if self._has_results and self.places and len(self.indices) < len(self.calls):
            yield f"Of the {len(self.calls)} calls, only those that go with your final results or labels were judged."
        elif self._warm_ups:
            yield f"The calls before call {self._warm_ups + 1} got none of your inputs, and count as warming up."
        for call, places in self.places.items():
            batch = max((len(array) for array in self.calls.inputs(call).values() if array.ndim > 1), default=0)
            filled = sum(place.rows.stop - place.rows.start for place in places if place.rows.stop)
            if 0 < filled < batch:
                yield (
                    f"Call {call + 1} ran a batch of {batch}, of which your inputs fill {filled}, as with a buffer "
                    "sized for the largest batch. The program must not read the results of the other rows."
                )
                break
        for call in range(1, 0 if self.meant else len(self.calls)):
            before = self.calls.inputs(call - 1)
            shares = [_share_left(array, before.get(name)) for name, array in self.calls.inputs(call).items()]
            if not self.sequence.pairs and any(_LEFT_SHARE < share < 1 for share in shares):
                yield (
                    f"The end of an input of call {call + 1} is exactly that of the call before. If that is not "
                    "meant, the copy is too short or is not waited for. Give the right inputs as --input to check."
                )
                break


def _read_meant(case: Case, interface: Interface, calls: ModelCalls) -> Samples:
    """Reads the user's samples, which may leave out any input, such as the state."""
    names = [spec.name for spec in interface.inputs]
    loose_names = not interface.outputs
    meant = Samples(case, interface.inputs, names, interface.float_type, loose_names)
    if not meant.from_images or case.shapes or case.image_multiple:
        return meant
    # Where the model leaves the size of a picture open, the program's choice stands.
    shapes: Shapes = {}
    for name in meant.first:
        sizes = {calls.inputs(call)[name].shape for call in range(len(calls)) if name in calls.inputs(call)}
        if len(sizes) == 1:
            shapes[name] = sizes.pop()
    return Samples(replace(case, shapes=shapes), interface.inputs, names, interface.float_type, loose_names)


def _with_rows(got: np.ndarray, rows: slice, meant: np.ndarray) -> np.ndarray:
    """Returns the input with the user's sample in those rows. It stays as it is if only its last digits differ."""
    if rows.stop is None:
        return got if is_same(got, meant) else meant
    if is_same(got[rows], meant):
        return got
    right = got.copy()
    right[rows] = meant
    return right


def _share_left(array: np.ndarray, before: np.ndarray | None) -> float:
    """Returns the share of a tensor, from its end, that is as in the call before. Constant padding does not count."""
    if before is None or before.shape != array.shape or not is_float(array) or not array.size:
        return 0.0
    values = array.reshape(-1)
    start = np.flatnonzero(values != before.reshape(-1)).max(initial=-1) + 1
    is_varied = len(np.unique(values[start:])) > 16
    return float(1 - start / values.size) if is_varied else 0.0


def samples_of(deployment: Deployment, interface: Interface) -> Samples:
    """Returns the model's calls in the case's capture as samples or, without a capture, the case's own samples.

    Raises:
        InputError: The capture holds no call of the model that can be judged.
    """
    case = deployment.case
    if deployment.capture is None:
        return Samples(case, interface.inputs, interface.optional, interface.float_type, not interface.outputs)
    calls = ModelCalls(deployment.capture, interface)
    if not calls:
        raise InputError(" ".join(["There is no call to judge.", *map(str, calls.gaps())]))
    return CallSamples(case, interface, calls)
