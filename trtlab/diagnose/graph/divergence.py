"""The first place where a deployed graph parts from its source."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtlab.base.tensors import Tensors
from trtlab.diagnose.graph.matching import Side, Twin, apart, sketch, twins_of
from trtlab.errors import InputError, NoReference
from trtlab.graph import walk

# Limits of the search for where the graphs meet again: the tensors of each graph that are looked at, the partners
# that are tried for each, and the later tensors that are compared in each try.
_TENSORS, _PARTNERS, _FOLLOWED = 80, 4, 8
_CLOSER = 0.25
# From some outputs, the names of those that are unlike the source's.
Wrong = Callable[[Tensors], list[str]]


@dataclass(frozen=True)
class Divergence:
    """From tensors that they share, these nodes of the two graphs compute tensors that should be equal and are not."""

    source: list[ir.Node]
    deployed: list[ir.Node]
    source_tensor: str
    deployed_tensor: str
    # The tensors that the graphs share before that, by their deployed names.
    shared: Mapping[str, str]
    # Whether the deployed graph is right once it is given the source's tensor there.
    is_only: bool


def find_divergence(source: Side, deployed: Side, wrong: Wrong, tolerance: float) -> Divergence:
    """Bisects for the first tensor of the deployed graph that spoils the outputs.

    `tolerance` only pairs tensors. Whether a difference matters is for `wrong` to say, from the outputs.
    """
    failing = wrong(deployed.outputs)
    # A wrong output can be the twin only of its namesake.
    twins = [t for t in twins_of(source, deployed, tolerance) if t.source == t.deployed or set(t).isdisjoint(failing)]

    def spoils(count: int) -> bool:
        """Runs the deployed graph as far as the first `count` twins, and the source from there on."""
        taken = _one_each(source, twins[:count])
        try:
            values = deployed.values(set(taken.values()))
            return bool(wrong(source.run_with({own: values[other] for own, other in taken.items()})))
        except (InputError, NoReference):
            return True

    if spoils(len(twins)):
        last = max(0, bisect.bisect_left(range(len(twins)), True, key=spoils) - 1)
        own, other = twins[last]
        twins = [twin for twin in twins[:last] if twin.source != own and twin.deployed != other]
        ends = {other: own}
    else:
        twins = [twin for twin in twins if twin.source not in failing]
        ends = dict(zip(failing, failing, strict=True))
    own, other = _meeting(source, deployed, twins, ends, tolerance)
    shared = {twin.deployed: twin.source for twin in twins}
    ours, theirs = source.leading_to([own], {twin.source for twin in twins}), deployed.leading_to([other], shared)
    return Divergence(
        _with_idle(source, ours, twins, theirs),
        _with_idle(deployed, theirs, [(second, first) for first, second in twins], ours),
        own,
        other,
        shared,
        _mends(source, deployed, own, other, wrong),
    )


def _with_idle(
    side: Side, nodes: list[ir.Node], twins: Sequence[tuple[str, str]], others: list[ir.Node]
) -> list[ir.Node]:
    """`nodes`, and the nodes before them that changed nothing, where the other graph has such a node in `others`.

    A Clip that clips nothing is a twin of its operand, yet belongs to the place if the other graph's Clip does clip.
    Each of `twins` has this side's name first.
    """
    missing = Counter(node.op_type for node in others) - Counter(node.op_type for node in nodes)
    read = {value.name for node in nodes for value in walk.reads(node)}
    makers = [(side.producers[name], twin) for name, twin in twins if name in read and name in side.producers]
    idle = [n for n, twin in makers if n.op_type in missing and any((v.name, twin) in twins for v in walk.reads(n))]
    return [*dict.fromkeys(idle), *nodes]


def _one_each(source: Side, twins: list[Twin]) -> dict[str, str]:
    """For each of the source's tensors that a later node reads, its latest twin."""
    taken = {own: other for own, other in twins if own in source.producers}
    nodes = walk.ancestors(source.model.graph, source.outputs, taken)
    read = {*source.outputs, *(value.name for node in nodes for value in walk.reads(node))}
    return {own: other for own, other in taken.items() if own in read}


def _mends(source: Side, deployed: Side, own: str, other: str, wrong: Wrong) -> bool:
    with suppress(InputError, NoReference):
        return not wrong(deployed.run_with({other: source.values([own])[own]}))
    return False


def _meeting(
    source: Side, deployed: Side, twins: list[Twin], ends: dict[str, str], tolerance: float
) -> tuple[str, str]:
    """The first tensors past the twins that play the same part: given the one, the other's readers agree again.

    `ends` has the source's name for deployed tensors that are known to play the same part, and to differ.
    """
    ours = _between(source, list(ends.values()), {twin.source for twin in twins})
    theirs = _between(deployed, list(ends), {twin.deployed for twin in twins})
    for other in theirs[:_TENSORS]:
        if other in ends:
            return ends[other], other
        for own in _partners(source, deployed, ours[:_TENSORS], other):
            with suppress(InputError, NoReference):
                if _agree_after(source, deployed, own, other, ours, tolerance):
                    return own, other
    other, own = next(iter(ends.items()))
    return own, other


def _between(side: Side, ends: list[str], known: Collection[str]) -> list[str]:
    written = (walk.name_of(value) for node in side.leading_to(ends, known) for value in walk.writes(node))
    return [name for name in written if name in side.sketches and name not in known]


def _partners(source: Side, deployed: Side, names: list[str], other: str) -> Iterator[str]:
    """The source's tensors that may play the part of `other`.

    They are its namesake, the nearest in value, and the earliest, since other weights give unrelated values.
    """
    sized = [name for name in names if source.size(name) == deployed.size(other)]
    nearest = sorted(sized, key=lambda name: float(apart(source.sketches[name], deployed.sketches[other])))
    return iter(dict.fromkeys([*(name for name in names if name == other), *nearest[:1], *sized[:_PARTNERS]]))


def _agree_after(source: Side, deployed: Side, own: str, other: str, ours: list[str], tolerance: float) -> bool:
    """Whether the deployed graph, given the source's `own` for its `other`, computes a later tensor of the source's."""
    later = source.after([own]) & set(ours)
    followed = sorted(deployed.after([other]) & deployed.sketches.keys(), key=deployed.order.__getitem__)[:_FOLLOWED]
    results = deployed.run_with({other: source.values([own])[own]}, followed)
    for (name, array), twin in itertools.product(results.items(), later):
        if array.size != source.size(twin) or not array.size:
            continue
        goal = source.sketches[twin]
        # Being near says nothing if the tensor was as near before, or only passes on what it was given.
        before = [side.sketches[key] for side, key in ((deployed, name), (source, own)) if side.size(key) == array.size]
        limit = min([tolerance, *(_CLOSER * float(apart(goal, values)) for values in before)])
        if apart(goal, sketch(array)) < limit and (array.size == 1 or np.ptp(goal)):
            return True
        # The same tensor in another shape is no proof, unless it is where both graphs end.
        if name == twin and name in source.outputs and apart(goal, sketch(array)) == 0:
            return True
    return False
