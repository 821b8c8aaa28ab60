"""Looks for the example input that a deployed graph was traced with."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from trtlab.base.tensors import Tensors, cast, is_float, shape_text
from trtlab.check.retrace import Tracer, open_axes, other_values
from trtlab.errors import InputError, NoReference
from trtlab.feed.synthetic import resized
from trtlab.graph import walk
from trtlab.numerics import replay
from trtlab.subject.model import Model

_USUAL_SIZES = (1, 2, 3, 4, 5, 8, 10, 16, 32, 64, 128, 224, 256, 512, 640)
_MOST_SIZES = 28
_SMALL_INPUT = 4096
# Spares inputs on which the two plainly differ the work of a band.
_ROUGHLY_EQUAL = 0.1


def likely_examples(tracer: Tracer, feeds: Tensors) -> Iterator[tuple[str, Tensors]]:
    """Yields inputs on which the deployed graph equals PyTorch, each with a label."""
    for label, example in itertools.chain(_other_sizes(tracer.model, feeds), other_values(feeds), _dummies(feeds)):
        with suppress(InputError, NoReference):
            outputs = tracer.module.run(example)
            if replay.distance(outputs, tracer.reference.interpreter.run(example)) > _ROUGHLY_EQUAL:
                continue
            if tracer.reference.source_band(example).judge(outputs).inside:
                yield label, example


def _other_sizes(model: Model, feeds: Tensors) -> Iterator[tuple[str, Tensors]]:
    """Yields the input at other sizes of its batch axis, and of its other open axes."""
    flags = open_axes(model)
    seen = [{name: list(feeds[name].shape) for name in flags}]
    for size, is_batch in itertools.product(_likely_sizes(model, feeds), (False, True)):
        shapes = {}
        for name, axes in flags.items():
            chosen = axes & ((np.arange(axes.size) == 0) == is_batch)
            shapes[name] = np.where(chosen, size, feeds[name].shape).tolist()
        is_small = all(math.prod(shape) <= max(4 * feeds[name].size, _SMALL_INPUT) for name, shape in shapes.items())
        if is_small and shapes not in seen:
            seen.append(shapes)
            yield f"an input of the shape {' and '.join(map(shape_text, shapes.values()))}", resized(feeds, shapes)


def _likely_sizes(model: Model, feeds: Tensors) -> list[int]:
    """Returns sizes that the trace may have frozen: near the input's, round ones, and the graph's small constants."""
    present: set[int] = set()
    for name, axes in open_axes(model).items():
        present.update(np.array(feeds[name].shape)[axes].tolist())
    sizes = []
    for size in sorted(present):
        sizes += [size // 2, 2 * size, size + 1]
    sizes += _USUAL_SIZES
    for node in model.graph.graph:
        for array in map(walk.constant, walk.reads(node)):
            if array is not None and array.size <= 4:
                sizes += [int(abs(number)) for number in array.reshape(-1).tolist() if number % 1 == 0]
    return [size for size in dict.fromkeys(sizes) if 0 < size <= _USUAL_SIZES[-1]][:_MOST_SIZES]


def _dummies(feeds: Tensors) -> Iterator[tuple[str, Tensors]]:
    """Yields the dummy inputs that people usually trace with, each with a label."""
    random = np.random.default_rng(0)
    fills: dict[str, Any] = {
        "zeros": np.zeros,
        "ones": np.ones,
        "normal noise": random.standard_normal,
        "uniform noise": random.random,
    }
    floats = {name: array for name, array in feeds.items() if is_float(array)}
    for label, fill in fills.items():
        yield label, feeds | {name: cast(fill(array.shape), array.dtype) for name, array in floats.items()}
