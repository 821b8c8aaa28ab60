"""Whether observed detections are a list that an NMS plugin could have made from scores and boxes within their band."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import BF16, FORMATS
from trtlab.base.tensors import Tensors, cast, is_float
from trtlab.cpu import nms_plugins
from trtlab.cpu.nms_plugins import Rules
from trtlab.graph import walk
from trtlab.numerics import decisions, measure
from trtlab.numerics.choices.lists import scaled_error
from trtlab.numerics.choices.rivals import Unclear
from trtlab.numerics.emulation import GraphEmulation
from trtlab.numerics.noise import Arithmetic, is_whole

# Boxes that come after this many full lists of the reference's are no candidates for a place.
_LISTS_CONSIDERED = 3


@dataclass(frozen=True)
class _Candidates:
    """The boxes of one image that may take part, as picks, which are positions among its flattened scores."""

    picks: np.ndarray
    classes: np.ndarray
    # The corners that compete, and how far an edge may move along each axis.
    corners: np.ndarray
    play: np.ndarray
    # The reference's score, the least and the most that an engine's may be, and whether it is sure to take part.
    score: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_sure: np.ndarray

    def clash(self, rules: Rules, first: np.ndarray, second: np.ndarray, surely: bool) -> np.ndarray:
        """Returns, for each pair of candidates, whether one must suppress the other or, if not `surely`, may."""
        sign = -1 if surely else 1
        overlaps = rules.overlaps(
            self.corners[first, None], self.corners[second], sign * self.play[first, None], sign * self.play[second]
        )
        too_much = rules.suppresses(overlaps * (1 + sign * thresholds.IOU_NUDGE))
        return too_much & rules.compete(self.classes[first, None], self.classes[second])


class PluginLists:
    """Judges together the outputs that show one NMS plugin's detections, as they are or after more nodes.

    An output takes part if it has a row for each place that depends on that place's detection alone, or if it is
    the count. Raises Unclear if those do not tell the detections apart.
    """

    def __init__(self, emulation: GraphEmulation, arithmetic: Arithmetic, node: ir.Node, outputs: list[str]) -> None:
        facts = emulation.facts
        graph = facts.engine.model.graph
        self._emulation = emulation
        self._arithmetic = arithmetic
        self._node = node
        self._rules = Rules.of(node)
        self._precision = facts.precision if arithmetic.halves else "fp32"
        following = walk.downstream(graph, lambda other: other is node)
        ancestors = walk.ancestors(graph, outputs)
        nodes = [other for other in ancestors if any(value.name in following for value in other.outputs)]
        if any(other.op_type in decisions.SELECTIONS for other in nodes[1:]):
            raise Unclear
        # Whether every outcome is tried. Other choices are left as the reference made them.
        self.is_complete = facts.choices.intersection(ancestors) == {node}
        # The tensors that these nodes read, and the plugin's corners and scores: in the reference, then in each draw.
        self._scopes = self._entering(nodes)
        self._decoded = []
        for scope in self._scopes:
            self._decoded.append(nms_plugins.decoded(node, [scope[walk.name_of(v)] for v in walk.reads(node)]))
        corner_spread = self._spread([corners for corners, _ in self._decoded])
        score_spread = self._spread([scores for _, scores in self._decoded])
        # The band of the scores, relative to them.
        self.relative_band = measure.relative_band(score_spread, self._decoded[0][1])
        self._images = len(score_spread)
        self._rivals = [self._candidates(i, corner_spread[i], score_spread[i]) for i in range(self._images)]
        self._counts, self._lists = self._sorted_out(outputs)
        tables = [self._table(name) for name in self._lists]
        if not any(is_float(rows) and not is_whole(rows) for rows, _ in tables):
            raise Unclear
        self._widths = [rows.shape[-1] for rows, _ in tables]
        # What each candidate puts in those outputs, by image, candidate and element.
        self._rows = np.concatenate([cast(rows, np.float64) for rows, _ in tables], -1)
        self._row_spread = np.concatenate([spread for _, spread in tables], -1)

    def ratios(self, observed: Tensors, slack: Tensors) -> dict[str, float]:
        """Returns each output's error over its band, from the nearest list that the plugin could have made."""
        refused = dict.fromkeys([*self._counts, *self._lists], math.inf)
        if any(measure.incomparable(observed[name], self._emulation.expected[name]) for name in refused):
            return refused
        seen = self._side_by_side(observed)
        lost = self._side_by_side({n: np.broadcast_to(slack.get(n, 0.0), observed[n].shape) for n in self._lists})
        # The plugin's manual calls only the first `count` rows valid, so the others are not judged.
        stated = [observed[name].reshape(-1).tolist() for name in self._counts]
        counts = stated[0] if stated else self._counts_by_padding(seen, lost)
        if any(other != counts for other in stated) or not set(counts) <= set(range(self._rules.places + 1)):
            return refused
        errors = []
        for image, count in enumerate(map(int, counts)):
            error = self._match(image, seen[image, :count], lost[image, :count])
            if error is None:
                return refused
            errors.append(error)
        parts = np.split(cast(np.concatenate(errors), np.float32), np.cumsum(self._widths)[:-1], -1)
        ratios = [measure.ratio_of(part, np.ones((), np.float32)) for part in parts]
        return dict.fromkeys(self._counts, 0.0) | dict(zip(self._lists, ratios, strict=True))

    def _entering(self, nodes: list[ir.Node]) -> list[Tensors]:
        """Returns what the nodes read in the reference and in each draw, with earlier choices as the reference's."""
        emulation = self._emulation
        exact, *drawn = emulation.entering(nodes, self._arithmetic, thresholds.TIE_DRAWS)
        chosen = exact.keys() & emulation.facts.decided
        for index, scope in enumerate(drawn if chosen else ()):
            pinned = emulation.draw(self._arithmetic, index)
            scope.update({name: pinned.get(name, exact[name]) for name in chosen})
        return [exact, *drawn]

    def _spread(self, runs: list[np.ndarray]) -> np.ndarray:
        """Returns the spread of a tensor from its value in the reference, and then in each draw."""
        peak = np.max([measure.deviation(drawn, runs[0]) for drawn in runs[1:]], 0)
        return measure.unit_of(peak, runs[0], FORMATS[self._precision].numpy, self._precision)

    def _candidates(self, image: int, corner_spread: np.ndarray, spread: np.ndarray) -> _Candidates:
        rules = self._rules
        corners, scores = (array[image] for array in self._decoded[0])
        classes = scores.shape[1]
        low = (scores - thresholds.SCORE_PLAY_IN_A_PAIR * spread).reshape(-1)
        high = (scores + thresholds.SCORE_PLAY_IN_A_PAIR * spread).reshape(-1)
        picks = np.flatnonzero(rules.passes(scores + thresholds.SCORE_PLAY_ALONE * spread))
        is_sure = rules.passes(scores - thresholds.SCORE_PLAY_ALONE * spread).reshape(-1)
        # Only so many of the best scores take part.
        groups = rules.groups(picks, classes)
        is_sure[picks] &= _count_above(high[picks], low[picks], groups) <= rules.most_candidates
        picks = picks[_count_above(low[picks], np.nextafter(high[picks], np.inf), groups) < rules.most_candidates]
        longer = replace(rules, places=_LISTS_CONSIDERED * rules.places)
        kept = nms_plugins.kept_picks(longer, corners, scores)
        if len(kept) == longer.places:
            picks = picks[high[picks] >= low[kept[-1]]]
        moves = nms_plugins.boxes_of(corner_spread, picks, classes)
        return _Candidates(
            picks=picks,
            classes=picks % classes,
            corners=nms_plugins.boxes_of(corners, picks, classes),
            play=thresholds.BOX_PLAY * np.maximum(moves[:, :2], moves[:, 2:]),
            score=scores.reshape(-1)[picks],
            low=low[picks],
            high=high[picks],
            is_sure=is_sure[picks],
        )

    def _outputs_for(self, picks: list[np.ndarray], names: list[str], run: int = 0) -> Tensors:
        """Returns the named outputs if the plugin keeps these picks. Run 0 is the reference, and the others draws."""
        results = nms_plugins.written(self._node, *self._decoded[run], picks)
        given = self._scopes[run] | dict(zip(map(walk.name_of, self._node.outputs), results, strict=False))
        return self._emulation.resume(given, names, self._arithmetic, run - 1 if run else None)

    def _sorted_out(self, outputs: list[str]) -> tuple[list[str], list[str]]:
        """Returns the outputs that are the count, and those that have a row for each place, by trying three lists."""
        places = self._rules.places
        picks = np.random.default_rng(0).integers(self._decoded[0][1][0].size, size=(self._images, places))
        full = self._outputs_for(list(picks), outputs)
        shifted = self._outputs_for(list(np.roll(picks, 1, 1)), outputs)
        shorter = self._outputs_for(list(picks[:, 1:]), outputs)
        counts = []
        lists = []
        for name, array in full.items():
            if not array.shape == shorter[name].shape == self._emulation.expected[name].shape:
                continue
            if array.size == self._images and np.all(array == places) and np.all(shorter[name] == places - 1):
                counts.append(name)
            elif array.size and array.size % picks.size == 0:
                rows = self._by_place(array)
                follows = np.array_equal(np.roll(rows, 1, 1), self._by_place(shifted[name]))
                if follows and np.array_equal(rows[:, 1:], self._by_place(shorter[name])[:, :-1]):
                    lists.append(name)
        return counts, lists

    def _table(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns what each candidate puts in an output, by image, candidate and element, and the spread of that."""
        places = self._rules.places
        most = max(1, *(len(rivals.picks) for rivals in self._rivals))
        batches = [[rivals.picks[at : at + places] for rivals in self._rivals] for at in range(0, most, places)]
        runs = []
        for run in range(len(self._scopes)):
            parts = [self._by_place(self._outputs_for(picks, [name], run)[name]) for picks in batches]
            runs.append(np.concatenate(parts, 1))
        return runs[0], self._spread(runs)

    def _by_place(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self._images, self._rules.places, -1)

    def _side_by_side(self, tensors: Tensors) -> np.ndarray:
        return np.concatenate([self._by_place(cast(tensors[name], np.float64)) for name in self._lists], -1)

    def _counts_by_padding(self, seen: np.ndarray, lost: np.ndarray) -> list[int]:
        """Returns for each image how many rows come before the padding."""
        nothing = [np.empty(0, np.int64)] * self._images
        padding = self._side_by_side(self._outputs_for(nothing, self._lists))
        is_used = ~np.all(np.abs(seen - padding) <= lost + BF16.epsilon * np.abs(padding), -1)
        return (is_used * np.arange(1, seen.shape[1] + 1)).max(1).tolist()

    def _match(self, image: int, seen: np.ndarray, lost: np.ndarray) -> np.ndarray | None:
        """Returns the scaled errors of one image's rows, or None if the plugin cannot have made that list."""
        from scipy.optimize import linear_sum_assignment

        rivals = self._rivals[image]
        rows = self._rows[None, image, : len(rivals.picks)]
        spread = self._row_spread[None, image, : len(rivals.picks)]
        cost = np.empty((len(seen), len(rivals.picks)))
        for place, row in enumerate(seen):
            cost[place] = scaled_error(row, lost[place], rows, spread).max(-1)
        fits = cost <= thresholds.ELEMENT_FACTOR
        # Rows may look alike, so each is given the scores of all the candidates that it may stand for.
        lows = np.where(fits, rivals.low, np.inf).min(1, initial=np.inf)
        highs = np.where(fits, rivals.high, -np.inf).max(1, initial=-np.inf)
        # An engine sorts by its own scores, so where the rows show them, no band excuses a rise.
        is_score = np.all(rows[0] == rivals.score[:, None], 0)
        if not (_can_fall(lows, highs) and _can_fall((seen - lost)[:, is_score], (seen + lost)[:, is_score])):
            return None
        places, kept = linear_sum_assignment(np.where(fits, cost, thresholds.ELEMENT_FACTOR * (len(seen) + 1)))
        if len(kept) < len(seen) or not fits[places, kept].all() or not self._obeys_suppression(rivals, kept, highs):
            return None
        return scaled_error(seen, lost, rows[:, kept], spread[:, kept])

    def _obeys_suppression(self, rivals: _Candidates, kept: np.ndarray, highs: np.ndarray) -> bool:
        """Returns whether the kept boxes can stand together, and each box that is missing can have lost to one."""
        if np.triu(rivals.clash(self._rules, kept, kept, surely=True), 1).any():
            return False
        is_missing = rivals.is_sure.copy()
        is_missing[kept] = False
        if len(kept) == self._rules.places:  # a full list excuses those that may come after its last row
            is_missing &= rivals.low > highs.min()
        missing = np.flatnonzero(is_missing)
        may_win = highs[:, None] >= rivals.low[missing]
        return bool((may_win & rivals.clash(self._rules, kept, missing, surely=False)).any(0).all())


def _count_above(scores: np.ndarray, bounds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns, for each bound, how many scores of its own group reach it."""
    counts = np.zeros(len(bounds), np.int64)
    for group in np.unique(groups):
        members = groups == group
        counts[members] = members.sum() - np.searchsorted(np.sort(scores[members]), bounds[members])
    return counts


def _can_fall(lows: np.ndarray, highs: np.ndarray) -> bool:
    """Returns whether values within these bounds can be in falling order along the first axis."""
    return bool(np.all(lows <= np.minimum.accumulate(highs)))
