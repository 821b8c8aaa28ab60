"""Finds by their values the tensors that two graphs share, whatever they are called and however they are computed."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from trtlab.base import limits
from trtlab.base.tensors import Shapes, Tensors, cast
from trtlab.cpu.interpreter import Compute, Interpreter
from trtlab.graph import walk

_SAMPLED = 1024
# Twins may be this much further apart than the nearest pair that either is in.
_NEARLY_NEAREST, _SAME = 2.0, 1e-7
# Below this a value may stand for minus infinity in a mask, and would drown all others.
_MASKED = -9e3


class Twin(NamedTuple):
    """The names of a tensor that both graphs compute."""

    source: str
    deployed: str


class Side:
    """One graph's run: a sample of each tensor that depends on the input, and as many whole ones as fit."""

    def __init__(self, model: ir.Model, feeds: Tensors) -> None:
        self.model, self.feeds, self.interpreter = model, feeds, Interpreter(model)
        self.data = walk.data_dependent(model.graph)
        self._values = walk.values_by_name(model.graph)
        self.producers = {walk.name_of(value): node for node in model.graph for value in walk.writes(node)}
        self.sketches = {name: sketch(array) for name, array in feeds.items() if name in self.data}
        self.shapes: Shapes = {name: array.shape for name, array in feeds.items()}
        self._kept, self._room = dict(feeds), limits.KEPT_ACTIVATION_BYTES // 4
        self.outputs = self.interpreter.run(feeds, hook=self._record)
        self.shapes |= {name: array.shape for name, array in self.outputs.items()}  # one may be a weight by now
        # An If or a Loop passes no hook, so its results are asked for.
        bodies = [n for n, node in self.producers.items() if n in self.data and any(walk.subgraphs(node))]
        for name, array in self.values(bodies).items():
            self._keep(name, array)
        self.order = {name: place for place, name in enumerate([*feeds, *self.producers])}

    def values(self, names: Collection[str]) -> Tensors:
        """The named tensors. Those that were not kept are computed again."""
        return self.interpreter.run(self._kept, list(names))

    def run_with(self, given: Tensors, wanted: list[str] | None = None) -> Tensors:
        """Runs the graph with the `given` tensors in the place of its own. Returns `wanted`, or else the outputs."""
        fitted = {name: self._fitted(name, array) for name, array in given.items()}
        stale = self.after(given)
        return self.interpreter.run({n: array for n, array in self._kept.items() if n not in stale} | fitted, wanted)

    def after(self, names: Collection[str]) -> set[str]:
        """The tensors that are computed from any of those."""
        return walk.downstream(self.model.graph, lambda node: any(value.name in names for value in walk.reads(node)))

    def size(self, name: str) -> int:
        """How many values the tensor has."""
        return math.prod(self.shapes[name])

    def leading_to(self, names: Collection[str], known: Collection[str]) -> list[ir.Node]:
        """The nodes that work on the data between `known` and `names`."""
        nodes = walk.ancestors(self.model.graph, names, set(known) - set(names))
        return [node for node in nodes if any(value.name in self.data or value.name in names for value in node.outputs)]

    def _fitted(self, name: str, array: np.ndarray) -> np.ndarray:
        dtype = self._values[name].dtype
        array = array.reshape(self.shapes[name]) if array.size == self.size(name) else array
        return cast(array, dtype.numpy()) if dtype else array

    def _record(self, node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
        results = compute(arguments)
        if node.graph is self.model.graph:
            for value, array in zip(node.outputs, results, strict=False):
                self._keep(walk.name_of(value), array)
        return results

    def _keep(self, name: str, array: Any) -> None:
        if not name or not isinstance(array, np.ndarray):
            return
        self.shapes[name] = array.shape
        if name in self.data:
            self.sketches[name] = sketch(array)
        if array.nbytes <= self._room:
            self._kept[name], self._room = array, self._room - array.nbytes


def sketch(array: np.ndarray) -> np.ndarray:
    """A sample of its values, at places that depend only on its size, so that equal tensors give equal samples."""
    values = cast(array.flat[_places(array.size)], np.float32)
    values = np.clip(np.nan_to_num(values, nan=-1e15), -1e15, 1e15)
    rest = np.abs(values[values > _MASKED]).max(initial=1)
    return np.where(values > _MASKED, values, -rest) if 10 * rest < -_MASKED else values


def apart(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distance from one sketch to each of the others, relative to the smaller's size."""
    sizes = np.minimum(np.linalg.norm(one), np.linalg.norm(others, axis=-1))
    return np.linalg.norm(others - one, axis=-1) / np.maximum(sizes, 1e-20)


def twins_of(source: Side, deployed: Side, tolerance: float) -> list[Twin]:
    """The tensors that are within `tolerance` of each other, in the deployed graph's order."""
    found: list[Twin] = []
    theirs = _by_size(deployed)
    for size, names in _by_size(source).items():
        if size and size in theirs:
            found += _nearest(source, deployed, names, theirs[size], tolerance)
    return sorted(found, key=lambda twin: (deployed.order[twin.deployed], source.order[twin.source]))


def _nearest(source: Side, deployed: Side, ours: list[str], theirs: list[str], tolerance: float) -> Iterator[Twin]:
    stack = np.stack([deployed.sketches[name] for name in theirs])
    table = np.stack([apart(source.sketches[name], stack) for name in ours])
    nearest = np.minimum(table.min(0, keepdims=True), table.min(1, keepdims=True))
    for row, column in np.argwhere(table <= np.minimum(tolerance, _NEARLY_NEAREST * nearest + _SAME)):
        # A tensor of equal values, such as a dead ReLU's, equals many that it has nothing to do with.
        if ours[row] == theirs[column] or np.ptp(stack[column]) or source.size(ours[row]) == 1:
            yield Twin(ours[row], theirs[column])


def _by_size(side: Side) -> dict[int, list[str]]:
    groups = defaultdict(list)
    for name in side.sketches:
        groups[side.size(name)].append(name)
    return groups


@functools.lru_cache(maxsize=256)
def _places(size: int) -> np.ndarray:
    return np.arange(size) if size <= _SAMPLED else np.sort(np.random.default_rng(0).integers(size, size=_SAMPLED))
