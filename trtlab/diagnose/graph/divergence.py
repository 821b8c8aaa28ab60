"""Finds the first place where a deployed graph diverges from its source."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.tensors import Tensors
from trtlab.diagnose.graph.matching import GraphRun, Match, distances, matches_of, subsample
from trtlab.errors import InputError, NoReference
from trtlab.graph import walk

# Limits of the search for where the graphs meet again: the tensors of each graph that are looked at, the candidates
# that are tried for each, and the later tensors that are compared in each try.
_MOST_TENSORS = 80
_MOST_CANDIDATES = 4
_MOST_FOLLOWED = 8
# Takes some outputs, and returns the names of those that are unlike the source's.
WrongOutputs = Callable[[Tensors], list[str]]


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


def find_divergence(source: GraphRun, deployed: GraphRun, wrong: WrongOutputs, tolerance: float) -> Divergence:
    """Bisects for the first tensor of the deployed graph that spoils the outputs.

    `tolerance` only pairs tensors. Whether a difference matters is for `wrong` to say, from the outputs.
    """
    failing = wrong(deployed.outputs)
    matches = matches_of(source, deployed, tolerance)
    # A wrong output can match only the output of the same name.
    matches = [match for match in matches if match.source == match.deployed or set(match).isdisjoint(failing)]

    def spoils(count: int) -> bool:
        """Runs the deployed graph as far as the first `count` matches, and the source from there on."""
        taken = _one_each(source, matches[:count])
        try:
            values = deployed.values(set(taken.values()))
            return bool(wrong(source.run_with({own: values[other] for own, other in taken.items()})))
        except (InputError, NoReference):
            return True

    if spoils(len(matches)):
        last = max(0, bisect.bisect_left(range(len(matches)), True, key=spoils) - 1)
        own, other = matches[last]
        matches = [match for match in matches[:last] if match.source != own and match.deployed != other]
        ends = {other: own}
    else:
        matches = [match for match in matches if match.source not in failing]
        ends = dict(zip(failing, failing, strict=True))
    own, other = _meeting(source, deployed, matches, ends, tolerance)
    shared = {match.deployed: match.source for match in matches}
    in_source = source.leading_to([own], {match.source for match in matches})
    in_deployed = deployed.leading_to([other], shared)
    swapped = [(match.deployed, match.source) for match in matches]
    return Divergence(
        source=_with_idle(source, in_source, matches, in_deployed),
        deployed=_with_idle(deployed, in_deployed, swapped, in_source),
        source_tensor=own,
        deployed_tensor=other,
        shared=shared,
        is_only=_is_right_with(source, deployed, own, other, wrong),
    )


def _with_idle(
    run: GraphRun, nodes: list[ir.Node], matches: Sequence[tuple[str, str]], others: list[ir.Node]
) -> list[ir.Node]:
    """Returns `nodes`, and before them those that changed nothing, where the other graph has such a node in `others`.

    A Clip that clips nothing equals its operand, yet belongs to the place if the other graph's Clip does clip.
    Each of `matches` has this graph's name first.
    """
    missing = Counter(node.op_type for node in others) - Counter(node.op_type for node in nodes)
    read = {value.name for node in nodes for value in walk.reads(node)}
    idle = []
    for name, other in matches:
        producer = run.producers.get(name)
        if name not in read or producer is None or producer.op_type not in missing:
            continue
        if any((value.name, other) in matches for value in walk.reads(producer)):
            idle.append(producer)
    return [*dict.fromkeys(idle), *nodes]


def _one_each(source: GraphRun, matches: list[Match]) -> dict[str, str]:
    """Returns the name of the latest match for each of the source's tensors that a later node reads."""
    taken = {own: other for own, other in matches if own in source.producers}
    nodes = walk.ancestors(source.model.graph, source.outputs, taken)
    read = {*source.outputs, *(value.name for node in nodes for value in walk.reads(node))}
    return {own: other for own, other in taken.items() if own in read}


def _is_right_with(source: GraphRun, deployed: GraphRun, own: str, other: str, wrong: WrongOutputs) -> bool:
    """Returns whether the deployed graph is right once it is given the source's `own` for its `other`."""
    with suppress(InputError, NoReference):
        return not wrong(deployed.run_with({other: source.value(own)}))
    return False


def _meeting(
    source: GraphRun, deployed: GraphRun, matches: list[Match], ends: dict[str, str], tolerance: float
) -> tuple[str, str]:
    """Returns the source's and the deployed name of the first tensors past the matches that correspond.

    Two tensors correspond if the graphs agree again after one is put in the other's place. `ends` has the source's
    name for deployed tensors that are known to correspond, and to differ.
    """
    in_source = _between(source, list(ends.values()), {match.source for match in matches})
    in_deployed = _between(deployed, list(ends), {match.deployed for match in matches})
    for other in in_deployed[:_MOST_TENSORS]:
        if other in ends:
            return ends[other], other
        for own in _candidates(source, deployed, in_source[:_MOST_TENSORS], other):
            with suppress(InputError, NoReference):
                if _agree_after(source, deployed, own, other, in_source, tolerance):
                    return own, other
    other, own = next(iter(ends.items()))
    return own, other


def _between(run: GraphRun, ends: list[str], known: Collection[str]) -> list[str]:
    """Returns the tensors that are computed on the way from those that are `known` to the `ends`."""
    written = (walk.name_of(value) for node in run.leading_to(ends, known) for value in walk.writes(node))
    return [name for name in written if name in run.subsamples and name not in known]


def _candidates(source: GraphRun, deployed: GraphRun, names: list[str], other: str) -> list[str]:
    """Returns those of the source's `names` that may correspond to the deployed tensor `other`.

    They are the one of the same name, the nearest in value, and the earliest, as other weights give unrelated values.
    """
    same_name = [name for name in names if name == other]
    same_size = [name for name in names if source.size(name) == deployed.size(other)]
    nearest = sorted(same_size, key=lambda name: float(distances(source.subsamples[name], deployed.subsamples[other])))
    return list(dict.fromkeys([*same_name, *nearest[:1], *same_size[:_MOST_CANDIDATES]]))


def _agree_after(
    source: GraphRun, deployed: GraphRun, own: str, other: str, in_source: list[str], tolerance: float
) -> bool:
    """Returns whether the deployed graph, given the source's `own` for its `other`, computes a later source tensor."""
    later = source.after([own]) & set(in_source)
    followed = sorted(deployed.after([other]) & deployed.subsamples.keys(), key=deployed.order.__getitem__)
    results = deployed.run_with({other: source.value(own)}, followed[:_MOST_FOLLOWED])
    for (name, array), source_name in itertools.product(results.items(), later):
        if array.size != source.size(source_name) or not array.size:
            continue
        wanted = source.subsamples[source_name]
        # Being near says nothing if the tensor was as near before, or only passes on what it was given.
        limit = tolerance
        for run, key in ((deployed, name), (source, own)):
            if run.size(key) == array.size:
                limit = min(limit, thresholds.MATCHING_CLOSER * float(distances(wanted, run.subsamples[key])))
        distance = distances(wanted, subsample(array))
        if distance < limit and (array.size == 1 or np.ptp(wanted)):
            return True
        # The same tensor in another shape is no proof, unless it is where both graphs end.
        if name == source_name and name in source.outputs and distance == 0:
            return True
    return False
