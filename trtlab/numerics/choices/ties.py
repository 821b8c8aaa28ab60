"""Judges a choice as a choice: whether scores within their own band could have led to the observed outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast
from trtlab.errors import InputError, NoReference
from trtlab.graph import nms_plugins, quantizers, walk
from trtlab.numerics import decisions, measure
from trtlab.numerics.choices.branches import Branches, Table
from trtlab.numerics.choices.dependence import Dependence, lister_of
from trtlab.numerics.choices.lists import match_list, scaled_error
from trtlab.numerics.choices.plugin_lists import PluginLists
from trtlab.numerics.choices.rivals import Unclear
from trtlab.numerics.emulation import GraphEmulation
from trtlab.numerics.noise import Arithmetic

# A choice that was not the reference's can break the rest of the graph, say with an index past the end.
_NO_ANSWER = (Unclear, InputError, NoReference)


@dataclass(frozen=True)
class Tie:
    """How an output compares with the nearest one that near-ties make possible."""

    # Error over the band; above 1 is no tie.
    ratio: float
    # How wide the band is that the choice was judged by, relative to the values.
    relative_band: float = 0.0


class Ties:
    """Judges the outputs that list the same choice together, so that what is gathered must belong to its index."""

    def __init__(self, emulation: GraphEmulation, arithmetic: Arithmetic) -> None:
        self._emulation = emulation
        self._arithmetic = arithmetic
        facts = emulation.facts
        self._graph = facts.engine.model.graph
        separable = [name for name in facts.dtypes if name in facts.decided and name not in facts.blended]
        self._listers = {name: lister_of(self._graph, facts.choices, name) for name in separable}
        self._branches: dict[tuple[str, ...], Branches | None] = {}
        self._plugin_lists: dict[tuple[str, ...], PluginLists] = {}

    def judge(self, name: str, observed: Tensors, slack: Tensors) -> dict[str, Tie]:
        """Returns the ties of an output and of those that go with it, where they can be settled choice by choice."""
        if name not in self._listers:
            return {}
        lister = self._listers[name]
        names = [n for n, node in self._listers.items() if n == name or (lister and node is lister and n in observed)]
        try:
            if lister and nms_plugins.is_nms_plugin(lister):
                ties, is_complete = self._judge_plugin(lister, names, observed, slack)
            else:
                ties, is_complete = self._judge_branches(names, observed, slack)
        except _NO_ANSWER:
            return {}
        # Quantising steps too seldom for a few draws to show how far each score can move.
        is_quantized = any(map(quantizers.is_quantize, walk.ancestors(self._graph, ties)))
        is_refused = any(tie.ratio > 1 for tie in ties.values())
        return {} if is_refused and (is_quantized or not is_complete) else ties

    def _judge_plugin(
        self, node: ir.Node, names: list[str], observed: Tensors, slack: Tensors
    ) -> tuple[dict[str, Tie], bool]:
        """Returns the ties of an NMS plugin's outputs, and whether every outcome was tried. Raises Unclear."""
        key = tuple(names)
        if key not in self._plugin_lists:
            self._plugin_lists[key] = PluginLists(self._emulation, self._arithmetic, node, names)
        lists = self._plugin_lists[key]
        ratios = lists.ratios(observed, slack)
        return {output: Tie(ratio, lists.relative_band) for output, ratio in ratios.items()}, lists.is_complete

    def _judge_branches(self, names: list[str], observed: Tensors, slack: Tensors) -> tuple[dict[str, Tie], bool]:
        """Returns the ties of outputs with the same lister, and whether every outcome was tried. Raises Unclear."""
        branches = self._branches_of(names)
        if branches is None:
            raise Unclear
        ratios = self._ratios(branches, observed, slack)
        return {output: Tie(ratio, branches.relative_band) for output, ratio in ratios.items()}, branches.complete

    def _branches_of(self, names: list[str]) -> Branches | None:
        """Returns the branches of outputs that have the same lister, or None if they cannot be listed."""
        key = tuple(names)
        if key not in self._branches:
            dependence = Dependence.of(self._graph, self._emulation.facts.choices, names)
            try:
                self._branches[key] = branches = Branches(self._emulation, self._arithmetic, dependence, names)
                branches.complete = branches.complete and not self._places_matter(branches, dependence, names)
            except _NO_ANSWER:
                self._branches[key] = None
        return self._branches[key]

    def _places_matter(self, branches: Branches, dependence: Dependence, names: list[str]) -> bool:
        """Returns whether the outputs show places in an earlier list.

        An index may show only a label, as `index % classes` does.
        """
        if not dependence.shows_places():
            return False
        if not dependence.can_reverse():
            return True
        backwards = Branches(self._emulation, self._arithmetic, dependence, names, reverse=True)
        return _rows_in(backwards.tables) != _rows_in(branches.tables)

    def _ratios(self, branches: Branches, observed: Tensors, slack: Tensors) -> dict[str, float]:
        """Returns each output's error over its band, which is infinite if no choice gives such a list."""
        layouts = branches.layouts
        refused = dict.fromkeys(branches.layouts, math.inf)
        if not layouts or not all(self._has_its_form(branches, name, observed[name]) for name in layouts):
            return refused
        seen = [layout.rows(cast(observed[name], np.float64)) for name, layout in layouts.items()]
        lost = [layout.rows(np.broadcast_to(slack.get(n, 0.0), observed[n].shape)) for n, layout in layouts.items()]
        if len({rows.shape[1] for rows in seen}) > 1:
            return refused
        scaled = _match(branches, np.concatenate(seen, -1), np.concatenate(lost, -1))
        if scaled is None:
            return refused
        parts = np.split(cast(scaled, np.float32), np.cumsum([layout.width for layout in layouts.values()])[:-1], -1)
        errors = {
            name: layouts[name].restored(part, observed[name].shape) for name, part in zip(layouts, parts, strict=True)
        }
        return {name: measure.ratio_of(error, np.ones((), np.float32)) for name, error in errors.items()}

    def _has_its_form(self, branches: Branches, name: str, values: np.ndarray) -> bool:
        """Returns whether the values' shape and type are possible.

        Only a list that NMS or NonZero made may have another length than the reference's.
        """
        expected = self._emulation.expected[name]
        lister = branches.lister
        if values.ndim != expected.ndim or measure.has_lost_fractions(values, expected):
            return False
        if values.shape == expected.shape:
            return values.size % branches.layouts[name].width == 0
        if lister is None or lister.op_type in decisions.RANKINGS:
            branches.complete &= len(branches.tables) == 1  # an earlier choice may set how many are taken
            return False
        return np.not_equal(values.shape, expected.shape).sum() == 1 and values.size % branches.layouts[name].width == 0


def _rows_in(tables: list[Table]) -> set[bytes]:
    return {row.tobytes() for table in tables for row in table.values[0][table.field.valid]}


def _match(branches: Branches, seen: np.ndarray, slack: np.ndarray) -> np.ndarray | None:
    """Returns the scaled error of each observed row, by lane and place, from its candidate, or None if it has none."""
    lister = branches.lister
    tables = branches.tables
    if lister is None or (lister.op_type in decisions.RANKINGS and seen.shape[1] == 1):
        return _best_single(branches, seen, slack)
    if any(len(table.field.index) != len(seen) for table in tables):
        raise Unclear
    scaled = np.zeros(seen.shape)
    lanes = list(range(len(seen)))
    if lister.op_type == "TopK" and any(table.field.places != seen.shape[1] for table in tables):
        raise Unclear
    if lister.op_type == "TopK" and tables[0].field.among >= seen.shape[1]:
        # Of many lanes, most hold the reference's own list and need no search.
        own = np.s_[:, :, : seen.shape[1]]
        scaled = scaled_error(seen, slack, tables[0].values[own], tables[0].spread[own])
        lanes = np.flatnonzero(scaled.max((1, 2)) > thresholds.WHOLE_FACTOR).tolist() if len(seen) > 1 else lanes
    for lane in lanes:
        found = match_list(lister, tables, lane, seen[lane], slack[lane], branches.precision)
        if found is None:
            return None
        scaled[lane] = found
    return scaled


def _best_single(branches: Branches, seen: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Returns the scaled error from the nearest rival, for lists of one place, which any rival may fill."""
    best = np.full(seen.shape, np.inf)
    for table in branches.tables:
        if table.values.shape[1] != len(seen):
            raise Unclear
        for at in range(table.values.shape[2]):
            scaled = scaled_error(seen, slack, table.values[:, :, at, None], table.spread[:, :, at, None])
            closer = scaled.max((1, 2)) < best.max((1, 2))
            best[closer] = scaled[closer]
    return best
