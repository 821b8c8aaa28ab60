"""Buffers bound by position, in another order than the engine's."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from trtlab.base.tensors import Tensors, cast
from trtlab.diagnose.caller.mistakes.mistake import BINDING, READING, Change, Mistake, ObservedRun, into_buffer

_PYTHON, _CPP = "context.set_tensor_address(name, address)  # by name", "context->setTensorAddress(name, address);"
_MOST_ORDERS, _LOOKED_AT = 24, 256
# Up to this many outputs, every order is tried, and also together with mistakes of the input.
_FEW = 3


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields the mistakes of binding inputs or outputs in another order, and of binding one buffer twice."""
    for index, order in enumerate(_orders(run.feeds)):
        places, feed = _reordering(run.feeds, order)
        words = f"the inputs were bound in the order {places}"
        yield Mistake("binding-order", words, _PYTHON, _CPP, feed, step=BINDING, is_common=index < 6, look_alike=True)
    outputs = {name: run.expected[name] for name in run.expected if name in run.observed}
    are_few = len(outputs) <= _FEW
    orders = _orders(outputs) if are_few else _matched(outputs, run.observed)
    for order in orders:
        places, undo = _reordering(outputs, order)
        words = f"the outputs belong in the order {places}"
        yield Mistake("binding-order", words, _PYTHON, _CPP, undo=undo, step=READING, is_common=are_few)
    names = list(run.feeds)
    for one, other in itertools.islice(_alike(run.feeds), _MOST_ORDERS):
        for source, target in ((one, other), (other, one)):
            words = f"input {target + 1} was bound to another input's buffer"
            feed = functools.partial(_shared, names[source], names[target])
            yield Mistake("binding-order", words, _PYTHON, _CPP, feed)


def _shared(source: str, target: str, feeds: Tensors) -> Tensors:
    return {**feeds, target: into_buffer(feeds[source], feeds[target])}


def _alike(tensors: Tensors) -> Iterator[tuple[int, int]]:
    """Yields the pairs of positions whose tensors have the same shape."""
    shapes = [array.shape for array in tensors.values()]
    return (pair for pair in _pairs(len(shapes)) if shapes[pair[0]] == shapes[pair[1]])


def _pairs(count: int) -> Iterator[tuple[int, int]]:
    """Yields all pairs of that many positions, neighbours first."""
    return ((first, first + apart) for apart in range(1, count) for first in range(count - apart))


def _orders(tensors: Tensors) -> list[tuple[int, ...]]:
    """Returns wrong orders, the likeliest first: two swapped, by the alphabet, reversed, and then any."""
    positions, names = range(len(tensors)), list(tensors)
    pairs = itertools.islice(itertools.chain(_alike(tensors), _pairs(len(tensors))), 2 * _MOST_ORDERS)
    swaps = [tuple({a: b, b: a}.get(p, p) for p in positions) for a, b in pairs]
    by_name = tuple(sorted(positions, key=names.__getitem__))
    from_by_name = tuple(np.argsort(by_name).tolist())
    others = itertools.islice(itertools.permutations(positions), _MOST_ORDERS)
    orders = dict.fromkeys([*swaps, by_name, from_by_name, tuple(positions[::-1]), *others])
    return [order for order in orders if order != tuple(positions)]


def _matched(expected: Tensors, observed: Tensors) -> list[tuple[int, ...]]:
    """Returns the order that gives each output the buffer whose first values are most like its own.

    The list is empty if that is the right order, or no order at all.
    """
    width = min(_LOOKED_AT, *(array.nbytes for side in (expected, observed) for array in side.values()))
    heads = np.stack([into_buffer(observed[name].flat[:width], np.empty(width, np.uint8)) for name in expected])
    order = []
    for position, right in enumerate(expected.values()):
        count = width // right.itemsize
        if not count:
            return []
        held = cast(heads[:, : count * right.itemsize].copy().view(right.dtype), np.float64)
        with np.errstate(all="ignore"):
            apart = np.nan_to_num(np.abs(held - cast(right.flat[:count], np.float64)).sum(1), nan=np.inf)
        order.append(position if apart[position] <= apart.min() else int(apart.argmin()))
    in_place = list(range(len(order)))
    return [tuple(order)] if order != in_place and sorted(order) == in_place else []


def _reordering(tensors: Tensors, order: tuple[int, ...]) -> tuple[str, Change]:
    """Returns the order in words, and the change that puts tensors into it."""
    names = list(tensors)

    def reorder(given: Tensors) -> Tensors:
        moved = {names[own]: names[other] for own, other in enumerate(order) if own != other}
        return given | {name: into_buffer(given[other], tensors[name]) for name, other in moved.items()}

    return ", ".join(str(position + 1) for position in order), reorder
