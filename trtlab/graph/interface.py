"""Pairs the inputs and outputs of two graphs that a converter may have renamed, reordered or retyped."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from trtlab.base.tensors import Spec
from trtlab.graph import walk


def paired(ours: Sequence[Spec], theirs: Sequence[Spec], cost: Callable[[Spec, Spec], float | None]) -> dict[str, str]:
    """Returns, by the name of each of `ours` that has a partner, the name of that partner among `theirs`.

    Equal names are partners. The rest pair by the least `cost`, and in order among equals. A cost of None rules a
    pair out.
    """
    found = {spec.name: spec.name for spec in ours if any(spec.name == other.name for other in theirs)}
    costs = {(a.name, b.name): cost(a, b) for a in ours for b in theirs if not {a.name, b.name} & found.keys()}
    possible = {pair: value for pair, value in costs.items() if value is not None}
    for own, other in sorted(possible, key=possible.__getitem__):
        if own not in found and other not in found.values():
            found[own] = other
    return found


def kind_of(dtype: str) -> str:
    """Returns `float`, `pixel` or `integer` for a dtype. A converter changes a type's width, but not this kind."""
    if "float" in dtype:
        return "float"
    return "pixel" if dtype.endswith("int8") else "integer"


def are_alike(first: Spec, second: Spec) -> bool:
    """Returns whether one tensor could serve as both, after a change of width."""
    if first.dtype and second.dtype and kind_of(first.dtype) != kind_of(second.dtype):
        return False
    if first.shape is None or second.shape is None:
        return True
    sizes = zip(first.shape, second.shape, strict=False)
    return len(first.shape) == len(second.shape) and all(a == b or str in (type(a), type(b)) for a, b in sizes)


def rename(model: ir.Model, names: Mapping[str, str]) -> None:
    """Renames tensors in place, by old name. A tensor that already has one of the new names is renamed too."""
    values = walk.values_by_name(model.graph)
    for old, new in names.items():
        if old != new and new in values:
            spare = new
            while spare in values:
                spare += "_"
            values[new].name = spare
            values[spare] = values[new]
    for old, new in names.items():
        values[old].name = new
