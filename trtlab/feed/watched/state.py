"""State that a program carries from one call to the next: a KV cache, or the memory of a recurrent model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, finite, is_float

# How the state that goes into a call relates to the call before:
#   carried    it is what came out, perhaps with the batch's rows in another order, as after a step of beam search
#   reshaped   it has another shape, so the program cuts it or writes it into a buffer, which is not followed here
#   initial    it is empty, zero, or what the first call got
#   kept       it is what went in before
#   swapped    it is what came out of another output
#   other      none of those
Relation = Literal["carried", "reshaped", "initial", "kept", "swapped", "other"]

# Words by which the names of one state differ between the input and the output.
_SIDE = re.compile(
    r"past_key_values|present_key_values|past|present|prev(ious)?|next|new|updated|initial|final|input|output"
    r"|(?<![a-z])(in|out)(?![a-z])|(?<=^[hc])[0n]$|(?<=state)n$|(?<=^r\d)[io]$"
)
_STATE = re.compile(r"past|cache|state|memory|(?<![a-z])[hc]n?(?![a-z])|^r\d[io]$|hidden|cell")


@dataclass(frozen=True)
class Step:
    """What went into one call, and what came out."""

    inputs: Tensors
    outputs: Tensors


def pairs_by_name(step: Step) -> dict[str, str]:
    """Returns the output for each input whose name says that it is state, such as `present.0` for `past.0`."""
    outputs = {_stem(name): name for name, array in step.outputs.items() if is_float(array)}
    states = [name for name, array in step.inputs.items() if is_float(array) and _STATE.search(name.lower())]
    # An empty stem pairs `past` with `present`, and must not pair it with `output`.
    pairs = {name: outputs[_stem(name)] for name in states if _stem(name) in outputs}
    return {name: output for name, output in pairs.items() if _stem(name) or "present" in output.lower()}


def pairs_by_values(steps: Iterable[Step]) -> dict[str, str]:
    """Returns the output for each input that at some call was exactly what that output gave in the call before."""
    pairs: dict[str, str] = {}
    for before, step in pairwise(steps):
        for name, array in step.inputs.items():
            if name in pairs or not is_float(array) or not array.size or array.min() == array.max():
                continue
            same = [output for output, given in before.outputs.items() if _equal(array, given)]
            if same and not _equal(array, before.inputs.get(name)):
                pairs[name] = same[0]
    return pairs


def relations(inputs: Tensors, before: Step, first: Tensors, pairs: Mapping[str, str]) -> dict[str, Relation]:
    """Returns how each state of a call follows from the call before it. `first` is what the first call got."""
    found: dict[str, Relation] = {}
    for name, output in pairs.items():
        given = before.outputs.get(output)
        # After the first step, some decoders give nothing, or zeros, for the cache of their cross-attention.
        if name in inputs and given is not None and given.any():
            others = [before.outputs[other] for other in pairs.values() if other != output and other in before.outputs]
            found[name] = _relation(inputs[name], given, others, before.inputs.get(name), first.get(name))
    return found


def is_carried(got: np.ndarray, given: np.ndarray) -> bool:
    """Returns whether a state is what a call gave, apart from a round trip through half precision."""
    if got.shape != given.shape:
        return False
    right = finite(cast(given, np.float64))
    error = finite(cast(got, np.float64)) - right
    return bool(np.linalg.norm(error) <= thresholds.SAME_STATE * np.linalg.norm(right))


def _relation(
    got: np.ndarray, given: np.ndarray, others: list[np.ndarray], before: np.ndarray | None, first: np.ndarray | None
) -> Relation:
    if _equal(got, given):
        return "carried"
    if not got.any() or _equal(got, first):
        return "initial"
    if _equal(got, before):
        return "kept"
    if is_carried(got, given) or _has_rows_of(got, given):
        return "carried"
    if any(_equal(got, other) for other in others):
        return "swapped"
    return "other" if got.shape == given.shape else "reshaped"


def _has_rows_of(got: np.ndarray, given: np.ndarray) -> bool:
    """The batch is the first axis of a KV cache, and the second of an LSTM's state."""
    if got.shape != given.shape or got.dtype != given.dtype:
        return False
    for axis in range(min(2, got.ndim - 1)):
        rows = {row.tobytes() for row in np.moveaxis(given, axis, 0)}
        if all(row.tobytes() in rows for row in np.moveaxis(got, axis, 0)):
            return True
    return False


def _equal(array: np.ndarray, other: np.ndarray | None) -> bool:
    return other is not None and array.shape == other.shape and bool((array == cast(other, array.dtype)).all())


def _stem(name: str) -> str:
    return re.sub(r"[\W_]+", "", _SIDE.sub("", name.lower()))
