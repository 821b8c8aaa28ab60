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
# Matching tensors may be this many times as far apart as the nearest pair that either is in, plus rounding.
_NEARLY_NEAREST = 2.0
_SAME = 1e-7
# Below this a value may stand for minus infinity in a mask, and would drown all others.
_MASKED = -9e3


class Match(NamedTuple):
    """The two names of a tensor that both graphs compute."""

    source: str
    deployed: str


class GraphRun:
    """One graph's run: a subsample of each tensor that depends on the input, and as many whole ones as fit."""

    def __init__(self, model: ir.Model, feeds: Tensors) -> None:
        self.model = model
        self.feeds = feeds
        self.interpreter = Interpreter(model)
        self.data = walk.data_dependent(model.graph)
        self._values = walk.values_by_name(model.graph)
        self.producers = {walk.name_of(value): node for node in model.graph for value in walk.writes(node)}
        self.subsamples = {name: subsample(array) for name, array in feeds.items() if name in self.data}
        self.shapes: Shapes = {name: array.shape for name, array in feeds.items()}
        self._kept = dict(feeds)
        self._room = limits.KEPT_ACTIVATION_BYTES // 4
        self.outputs = self.interpreter.run(feeds, hook=self._record)
        self.shapes |= {name: array.shape for name, array in self.outputs.items()}  # one may be a weight by now
        # An If or a Loop passes no hook, so its results are asked for.
        bodies = [n for n, node in self.producers.items() if n in self.data and any(walk.subgraphs(node))]
        for name, array in self.values(bodies).items():
            self._keep(name, array)
        self.order = {name: place for place, name in enumerate([*feeds, *self.producers])}

    def values(self, names: Collection[str]) -> Tensors:
        """Returns the named tensors. Those that were not kept are computed again."""
        return self.interpreter.run(self._kept, list(names))

    def value(self, name: str) -> np.ndarray:
        """Returns one named tensor."""
        return self.values([name])[name]

    def run_with(self, given: Tensors, wanted: list[str] | None = None) -> Tensors:
        """Runs the graph with the `given` tensors in the place of its own. Returns `wanted`, or else the outputs."""
        fitted = {name: self._fitted(name, array) for name, array in given.items()}
        stale = self.after(given)
        valid = {name: array for name, array in self._kept.items() if name not in stale}
        return self.interpreter.run(valid | fitted, wanted)

    def after(self, names: Collection[str]) -> set[str]:
        """Returns the names of the tensors that are computed from any of the named ones."""
        return walk.downstream(self.model.graph, lambda node: any(value.name in names for value in walk.reads(node)))

    def size(self, name: str) -> int:
        """Returns how many values the tensor has."""
        return math.prod(self.shapes[name])

    def leading_to(self, names: Collection[str], known: Collection[str]) -> list[ir.Node]:
        """Returns the nodes that compute the tensors `names` from those that are `known`, less those on constants."""
        nodes = walk.ancestors(self.model.graph, names, set(known) - set(names))
        return [node for node in nodes if any(value.name in self.data or value.name in names for value in node.outputs)]

    def _fitted(self, name: str, array: np.ndarray) -> np.ndarray:
        """Returns the array in the shape and type of the named tensor."""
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
            self.subsamples[name] = subsample(array)
        if array.nbytes <= self._room:
            self._kept[name] = array
            self._room -= array.nbytes


def subsample(array: np.ndarray) -> np.ndarray:
    """Returns the array's values at places that depend only on its size, so that equal tensors give the same."""
    values = cast(array.flat[_places(array.size)], np.float32)
    values = np.clip(np.nan_to_num(values, nan=-1e15), -1e15, 1e15)
    rest = np.abs(values[values > _MASKED]).max(initial=1)
    return np.where(values > _MASKED, values, -rest) if 10 * rest < -_MASKED else values


def distances(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the distance from one subsample to each of the others, relative to the smaller norm."""
    sizes = np.minimum(np.linalg.norm(one), np.linalg.norm(others, axis=-1))
    return np.linalg.norm(others - one, axis=-1) / np.maximum(sizes, 1e-20)


def matches_of(source: GraphRun, deployed: GraphRun, tolerance: float) -> list[Match]:
    """Returns the pairs of tensors that are within `tolerance` of each other, in the deployed graph's order."""
    found: list[Match] = []
    in_deployed = _by_size(deployed)
    for size, names in _by_size(source).items():
        if size and size in in_deployed:
            found += _nearest(source, deployed, names, in_deployed[size], tolerance)
    return sorted(found, key=lambda match: (deployed.order[match.deployed], source.order[match.source]))


def _nearest(
    source: GraphRun, deployed: GraphRun, in_source: list[str], in_deployed: list[str], tolerance: float
) -> Iterator[Match]:
    """Yields the matches among two lists of tensors of one size."""
    stack = np.stack([deployed.subsamples[name] for name in in_deployed])
    table = np.stack([distances(source.subsamples[name], stack) for name in in_source])
    nearest = np.minimum(table.min(0, keepdims=True), table.min(1, keepdims=True))
    for row, column in np.argwhere(table <= np.minimum(tolerance, _NEARLY_NEAREST * nearest + _SAME)):
        # A tensor of equal values, such as a dead ReLU's, equals many that it has nothing to do with.
        if in_source[row] == in_deployed[column] or np.ptp(stack[column]) or source.size(in_source[row]) == 1:
            yield Match(in_source[row], in_deployed[column])


def _by_size(run: GraphRun) -> dict[int, list[str]]:
    groups = defaultdict(list)
    for name in run.subsamples:
        groups[run.size(name)].append(name)
    return groups


@functools.lru_cache(maxsize=256)
def _places(size: int) -> np.ndarray:
    return np.arange(size) if size <= _SAMPLED else np.sort(np.random.default_rng(0).integers(size, size=_SAMPLED))
