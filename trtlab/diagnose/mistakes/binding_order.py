"""Buffers bound by position, in another order than the engine's."""

import itertools
from collections.abc import Iterator

from trtlab.base.tensors import Tensors
from trtlab.diagnose.mistake import Change, Mistake, ObservedRun, into_buffer

_PYTHON, _CPP = "context.set_tensor_address(name, address)  # by name", "context->setTensorAddress(name, address);"
_MOST_ORDERS = 24


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Inputs or outputs in another order, and one buffer bound twice."""
    for words, change in _reorderings(run.feeds):
        yield Mistake(
            "binding-order",
            f"the inputs were bound in the order {words}",
            _PYTHON,
            _CPP,
            feed=change,
            step=5,
            look_alike=True,
        )
    for words, change in _reorderings({name: run.expected[name] for name in run.expected if name in run.observed}):
        yield Mistake("binding-order", f"the outputs belong in the order {words}", _PYTHON, _CPP, undo=change, step=6)
    for source, (position, target) in itertools.product(run.feeds, enumerate(run.feeds, 1)):
        if source != target and run.feeds[source].shape == run.feeds[target].shape:

            def shared(feeds: Tensors, source: str = source, target: str = target) -> Tensors:
                return {**feeds, target: into_buffer(feeds[source], feeds[target])}

            yield Mistake(
                "binding-order", f"input {position} was bound to another input's buffer", _PYTHON, _CPP, shared
            )


def _reorderings(tensors: Tensors) -> Iterator[tuple[str, Change]]:
    names = list(tensors)
    positions = range(len(names))
    swaps = (tuple({a: b, b: a}.get(p, p) for p in positions) for a, b in itertools.combinations(positions, 2))
    others = itertools.islice(itertools.permutations(positions), 1, _MOST_ORDERS)
    for order in dict.fromkeys([*itertools.islice(swaps, _MOST_ORDERS), *others]):

        def reorder(given: Tensors, order: tuple[int, ...] = order) -> Tensors:
            return {name: into_buffer(given[names[p]], tensors[name]) for name, p in zip(names, order, strict=True)}

        yield ", ".join(str(p + 1) for p in order), reorder
