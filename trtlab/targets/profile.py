"""The range of shapes that an engine is built for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from trtlab.base.tensors import Spec, Tensors, shape_text
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.feed.deployment import with_shapes_by_input
from trtlab.targets.runner import Ranges
from trtlab.targets.tensorrt import agent

# TensorRT takes no longer tensor as a shape.
_SHAPE_TENSOR_SIZE = 64


def ranges_of(samples: Iterable[Tensors]) -> tuple[Ranges, Ranges]:
    """Returns the ranges of shapes, and of the values of possible shape tensors, that cover the samples.

    A range is [min, opt, max], and the first sample gives its opt.
    """
    shapes: dict[str, list[Sequence[int]]] = {}
    values: dict[str, list[Sequence[int]]] = {}
    for feeds in samples:
        for name, array in feeds.items():
            if isinstance(array, np.ndarray):
                shapes.setdefault(name, []).append(array.shape)
                if array.dtype.kind == "i" and array.size <= _SHAPE_TENSOR_SIZE:
                    values.setdefault(name, []).append(array.reshape(-1).tolist())
    return _spans(shapes), _spans(values)


def profile_for(case: Case, inputs: Sequence[Spec], samples: Iterable[Tensors]) -> tuple[Ranges, Ranges]:
    """Returns what `ranges_of` does, with the shapes that the case states. Raises InputError for a sample outside."""
    case = with_shapes_by_input(case, inputs)
    shapes, values = ranges_of(samples)
    _check_stated(case, inputs)
    for name, (smallest, first, largest) in shapes.items():
        usual = case.opt_shapes.get(name) or first
        high = case.max_shapes.get(name) or np.maximum(largest, usual).tolist()
        low = case.min_shapes.get(name) or np.minimum(smallest, usual).tolist()
        span = [list(low), list(usual), list(high)]
        for end in (smallest, largest):
            check_within(name, end, span)
        if np.any(np.diff(span, axis=0) < 0):
            raise InputError(f"The shapes of {name} are not in the order min <= opt <= max. Correct them.")
        shapes[name] = span
    return shapes, values


def profiles_for(
    cases: Sequence[Case], inputs: Sequence[Spec], whole: Ranges, samples: Iterable[Tensors]
) -> list[Ranges]:
    """Returns the profile that each case states. An input that one does not name keeps its range in `whole`.

    Raises InputError for a profile that the model does not take, and for a sample that lies in none.
    """
    profiles = []
    for case in cases:
        case = with_shapes_by_input(case, inputs)
        _check_stated(case, inputs)
        ends = (case.min_shapes, case.opt_shapes, case.max_shapes)
        profiles.append(whole | {name: [list(end[name]) for end in ends] for name in case.opt_shapes})
    for feeds in samples:
        if not any(agent.admits(profile, feeds) for profile in profiles):
            shapes = ", ".join(f"{name} ({shape_text(array.shape)})" for name, array in feeds.items())
            raise InputError(f"None of the {len(profiles)} profiles admits {shapes}. Resize the input, or widen one.")
    return profiles


def check_within(name: str, shape: Sequence[int], span: list[list[int]]) -> None:
    """Raises InputError for a shape outside the profile's span."""
    if len(shape) != len(span[0]) or np.any(np.less(shape, span[0])) or np.any(np.greater(shape, span[2])):
        raise InputError(
            f"{name} has the shape {shape_text(shape)}, outside the engine's profile of {shape_text(span[0])} to "
            f"{shape_text(span[2])}. Resize the input, or widen min_shapes and max_shapes."
        )


def _check_stated(case: Case, inputs: Sequence[Spec]) -> None:
    """Raises InputError for a stated shape that the model does not take."""
    specs = {spec.name: spec for spec in inputs}
    stated = {"min_shapes": case.min_shapes, "opt_shapes": case.opt_shapes, "max_shapes": case.max_shapes}
    for flag, given in stated.items():
        for name, shape in given.items():
            if name not in specs:
                raise InputError(f"{flag} names {name}, but the model's inputs are {', '.join(specs)}. Use those.")
            if not specs[name].admits(shape):
                raise InputError(
                    f"{flag} gives {name} the shape {shape_text(shape)}, but the model takes "
                    f"{shape_text(specs[name].shape)}. Correct it, or export with dynamic_axes."
                )


def _spans(seen: dict[str, list[Sequence[int]]]) -> Ranges:
    """Returns the least, the first and the largest of each input's rows. Inputs of changing rank are left out."""
    regular = {name: np.array(rows, np.int64) for name, rows in seen.items() if len(set(map(len, rows))) == 1}
    return {name: [rows.min(0).tolist(), rows[0].tolist(), rows.max(0).tolist()] for name, rows in regular.items()}
