"""Runs the end of a graph for each way in which its choices could fall, and lists what each candidate gives."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import FORMATS
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.cpu.kernels import Kernel
from trtlab.graph import walk
from trtlab.graph.nms_plugins import is_nms_plugin
from trtlab.numerics import decisions, measure
from trtlab.numerics.choices import peaks, rivals
from trtlab.numerics.choices.dependence import LISTS, Dependence
from trtlab.numerics.choices.layout import Layout, layouts_of, places_shown
from trtlab.numerics.choices.rivals import Field, Unclear
from trtlab.numerics.emulation import GraphEmulation
from trtlab.numerics.noise import Arithmetic

_MOST_CHOICES = 16
_MOST_BRANCHES = 400
_MOST_VALUES = 30_000_000


@dataclass(frozen=True)
class Table:
    """What each of the lister's candidates puts in the outputs, under one outcome of the earlier choices."""

    field: Field
    # By outcome of the choices beside the lister, lane, candidate and element.
    values: np.ndarray
    spread: np.ndarray


class Branches:
    """Makes the `tables` of those of `outputs` that have `layouts`. Raises Unclear if there are too many branches.

    With `reverse`, each earlier list is given backwards.
    """

    def __init__(
        self,
        emulation: GraphEmulation,
        arithmetic: Arithmetic,
        dependence: Dependence,
        outputs: list[str],
        reverse: bool = False,
    ) -> None:
        self._emulation = emulation
        self._arithmetic = arithmetic
        self._dependence = dependence
        self._outputs = outputs
        self.precision = emulation.facts.precision if arithmetic.halves else "fp32"
        self.lister = dependence.lister
        self._reverse = reverse
        choices = {self.lister, *dependence.earlier, *dependence.beside}
        self._choices = [node for node in dependence.nodes if node in choices]
        if len(self._choices) > _MOST_CHOICES or any(map(is_nms_plugin, self._choices)):
            raise Unclear
        # Whether the tables hold every outcome, apart from the order of earlier lists.
        self.complete = True
        # The largest band of any choice's scores, relative to those scores.
        self.relative_band = 0.0
        self.layouts: dict[str, Layout] = {}
        self._branches = self._values = 0
        self._fields: dict[tuple[int, ...], Field] = {}
        self._rows: dict[tuple[int, ...], dict[int, list[np.ndarray]]] = {}
        self._units: dict[str, np.ndarray] = {}
        if self.lister is None:
            self.layouts = {name: Layout(1, 1, 1, 1, max(1, emulation.expected[name].size)) for name in outputs}
        self._follow(emulation.entering(dependence.nodes, arithmetic, thresholds.TIE_DRAWS), 0, (), 0)
        self.tables = [self._table(outcome) for outcome in self._fields or self._rows]

    def _follow(self, scopes: list[Tensors], step: int, outcome: tuple[int, ...], batch: int) -> None:
        """Records every branch from the choice `step` on.

        `scopes` hold the tensors so far: the reference's, and then each draw's.
        """
        if step == len(self._choices):
            self._record(self._computed(scopes, list(self.layouts)), outcome, batch)
            return
        node = self._choices[step]
        scopes = self._computed(scopes, self._carried(node))
        operands = [[None if v is None else scope[walk.name_of(v)] for v in node.inputs] for scope in scopes]
        for turn, choice in enumerate(self._options(node, scopes, operands[0], outcome)):
            branch = []
            for scope, arguments in zip(scopes, operands, strict=True):
                results = decisions.pinned(node, arguments, self._kernel(node), choice)
                branch.append({**scope, **dict(zip(map(walk.name_of, node.outputs), results, strict=False))})
            further = (*outcome, turn) if node in self._dependence.earlier else outcome
            self._follow(branch, step + 1, further, turn if node is self.lister else batch)

    def _options(self, node: ir.Node, scopes: list[Tensors], arguments: list, outcome: tuple[int, ...]) -> Iterator:
        """Returns the results that a choice may have."""
        units = [self._unit(value, scopes) for value in node.inputs[: len(decisions.score_names(node))] if value]
        if node is not self.lister:
            options = self._other_options(node, arguments, units)
            self.complete &= not (len(options) > 1 and node in self._dependence.beside and self._dependence.mixes(node))
            return iter(options)
        self.complete &= not rivals.hides_options(node, arguments, units)
        if outcome not in self._fields:
            self._fields[outcome] = self._field(node, scopes[0], arguments, units)
        field = self._fields[outcome]
        if field.index.shape[1] > field.places * _MOST_BRANCHES:
            raise Unclear
        return (rivals.results_of(node, arguments, picked) for picked in field.batches())

    def _other_options(self, node: ir.Node, arguments: list, units: list[np.ndarray]) -> list[list]:
        if found := peaks.pool_of(node):
            pool, side = found
            return peaks.options_of(arguments[side], units[side], self._kernel(pool))
        self.complete &= not rivals.hides_options(node, arguments, units)
        options = rivals.options_of(node, arguments, units, self._kernel(node))
        if self._reverse and node.op_type in LISTS:
            return [[np.flip(array, decisions.axis_of(node)).copy() for array in option] for option in options]
        return options

    def _field(self, node: ir.Node, scope: Tensors, arguments: list, units: list[np.ndarray]) -> Field:
        """Returns the lister's candidates. The first call also finds where the outputs show them."""

        def run(picked: np.ndarray) -> Tensors:
            results = zip(map(walk.name_of, node.outputs), rivals.results_of(node, arguments, picked), strict=False)
            return self._emulation.resume({**scope, **dict(results)}, self._outputs, self._arithmetic, None)

        cutoff = next((field.cutoff for field in reversed(self._fields.values())), None)
        field = rivals.field_of(node, arguments, units, self._kernel(node), cutoff)
        if not field.among:
            return field
        if self._dependence.is_cut(node) and (shown := places_shown(run, field)):
            field = replace(field, places=shown, is_cut=True)
        before = math.prod(arguments[0].shape[: decisions.axis_of(node)]) if node.op_type in decisions.RANKINGS else 1
        self.layouts = self.layouts or layouts_of(run, (before, len(field.index) // before), field.places, field.among)
        if not self.layouts:
            raise Unclear
        return field

    def _unit(self, value: ir.Value, scopes: list[Tensors]) -> np.ndarray:
        """Returns the spread of each score. Scores that no draw moved are exact, and have none."""
        name = walk.name_of(value)
        scores = scopes[0][walk.name_of(value)]
        if name in self._units:
            return self._units[name]
        if not is_float(scores):
            return np.zeros(scores.shape, np.float32)
        number = FORMATS[self.precision]
        absolute = number.absolute_error
        if decisions.are_probabilities(value):
            absolute = number.smallest_normal
        peak = _peak(name, scopes)
        spread = measure.spread_of(peak, scores, number.numpy, absolute)
        unit = np.where((peak > 0) & np.isfinite(scores), spread, np.float32(0))
        if scores.size > 1 and scores.any():
            self.relative_band = max(self.relative_band, measure.relative_band(unit, scores))
        if name not in self._emulation.facts.decided:
            self._units[name] = unit
        return unit

    def _record(self, scopes: list[Tensors], outcome: tuple[int, ...], batch: int) -> None:
        """Stores the outputs' rows at the end of one branch, with their spreads."""
        values = []
        spreads = []
        for name, layout in self.layouts.items():
            array = scopes[0][name]
            values.append(layout.rows(cast(array, np.float64)))
            spread = measure.unit_of(_peak(name, scopes), array, self._emulation.facts.dtypes[name], self.precision)
            spreads.append(layout.rows(spread))
        rows = np.stack([np.concatenate(values, -1), np.concatenate(spreads, -1)])
        self._branches = self._branches + 1
        self._values = self._values + rows[0].size
        places = self._fields[outcome].places if self.lister else 1
        if self._branches > _MOST_BRANCHES or self._values > _MOST_VALUES or rows.shape[2] != places:
            raise Unclear
        self._rows.setdefault(outcome, {}).setdefault(batch, []).append(rows)

    def _table(self, outcome: tuple[int, ...]) -> Table:
        """Returns the table of one outcome of the earlier choices."""
        zero = np.zeros((1, 1))
        field = self._fields.get(outcome) or Field(zero, zero == 0, zero, zero, zero, 1, 1)
        batches = list(self._rows.get(outcome, {}).values())
        if not batches:
            nothing = np.zeros((1, 1, 0, sum(layout.width for layout in self.layouts.values())))
            return Table(field, nothing, nothing)
        variants = max(map(len, batches))
        joined = []
        for variant in range(variants):
            joined.append(np.concatenate([batch[variant % len(batch)] for batch in batches], 2))
        rows = np.stack(joined, 1)
        return Table(field, *rows[..., : field.index.shape[1], :])

    def _carried(self, choice: ir.Node) -> list[str]:
        """Returns the names of the choice's operands, and of the tensors before it that later nodes read."""
        nodes = self._dependence.nodes
        at = nodes.index(choice)
        made = {value for node in nodes[:at] for value in walk.writes(node)}
        later = [value for node in nodes[at:] for value in walk.reads(node) if value in made]
        return list(dict.fromkeys(map(walk.name_of, [*walk.reads(choice), *later])))

    def _computed(self, scopes: list[Tensors], wanted: list[str]) -> list[Tensors]:
        """Returns the scopes with the wanted tensors added, each under its own draw."""
        draws = [None, *range(thresholds.TIE_DRAWS)]
        return [
            {**scope, **self._emulation.resume(scope, wanted, self._arithmetic, draw)}
            for scope, draw in zip(scopes, draws, strict=True)
        ]

    def _kernel(self, node: ir.Node) -> Kernel:
        return Kernel(node, self._emulation.facts.engine.model.opset_imports)


def _peak(name: str, scopes: list[Tensors]) -> np.ndarray:
    """Returns the largest error of a tensor's elements over the draws. Raises Unclear if its shape varies."""
    exact = scopes[0][name]
    peak = np.zeros(exact.shape, np.float32)
    for scope in scopes[1:]:
        if scope[name].shape != exact.shape:
            raise Unclear
        np.maximum(peak, measure.deviation(scope[name], exact), out=peak)
    return peak
