"""Whether observed detections are a list that an NMS plugin could have made from scores and boxes within their band."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import FORMATS
from trtlab.base.tensors import Tensors, cast
from trtlab.cpu import nms_plugins
from trtlab.cpu.nms_plugins import Rules
from trtlab.graph import walk
from trtlab.graph.nms_plugins import BOXES, CLASSES, COUNTS, SCORES, is_nms_plugin
from trtlab.numerics import measure
from trtlab.numerics.choices.lists import scaled_error
from trtlab.numerics.emulation import GraphEmulation
from trtlab.numerics.noise import Arithmetic

# These leave the values and their order as they are.
_PASSING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
# The columns of a detection that each result holds.
_COLUMNS = {BOXES: slice(0, 4), SCORES: slice(4, 5), CLASSES: slice(5, 6)}
_SCORE = 4


def plugin_result(output: ir.Value) -> ir.Value | None:
    """Returns the NMS plugin's result that a graph's output shows unchanged, or None."""
    node = output.producer()
    if node is None or is_nms_plugin(node):
        return output if node else None
    source = node.inputs[0] if node.op_type in _PASSING else None
    return None if source is None else plugin_result(source)


@dataclass(frozen=True)
class _Candidates:
    """The boxes of one image that may take part."""

    # A row for each, as the plugin would write it: corners, score and class. Then the spread of those numbers.
    rows: np.ndarray
    spread: np.ndarray
    # The corners that compete, which are not clipped, and how far an edge may move along each axis.
    corners: np.ndarray
    play: np.ndarray
    # The least and the most that an engine's score may be, and whether the box is sure to take part.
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
        return too_much & rules.compete(self.rows[first, -1, None], self.rows[second, -1])


class PluginLists:
    """Judges the outputs of one NMS plugin node together. Its operands must not depend on an earlier choice."""

    def __init__(self, emulation: GraphEmulation, arithmetic: Arithmetic, node: ir.Node) -> None:
        self._node = node
        self._rules = Rules.of(node)
        self._expected = emulation.expected
        precision = emulation.facts.precision if arithmetic.halves else "fp32"
        runs = []
        for scope in emulation.entering([node], arithmetic, thresholds.TIE_DRAWS):
            runs.append(nms_plugins.decoded(node, [scope[walk.name_of(value)] for value in walk.reads(node)]))
        self._corners, self._scores = runs[0]
        self._corner_spread = _spread([corners for corners, _ in runs], precision)
        self._score_spread = _spread([scores for _, scores in runs], precision)
        # The band of the scores, relative to them.
        self.relative_band = measure.relative_band(self._score_spread, self._scores)

    def ratios(self, names: dict[int, str], observed: Tensors, slack: Tensors) -> dict[str, float]:
        """Returns each output's error over its band, from the nearest list that the plugin could have made.

        Args:
            names: The observed outputs by their position among the node's results. Boxes or scores are among them.
            observed: The outputs by name.
            slack: What printing them may have lost.
        """
        refused = dict.fromkeys(names.values(), math.inf)
        if any(measure.incomparable(observed[name], self._expected[name]) for name in names.values()):
            return refused
        seen = self._as_rows(names, observed)
        lost = self._as_rows(names, {n: np.broadcast_to(slack.get(n, 0.0), observed[n].shape) for n in refused})
        is_shown = np.zeros(seen.shape[-1], bool)
        for position in names.keys() - {COUNTS}:
            is_shown[_COLUMNS[position]] = True
        # The plugin's manual calls only the first `count` rows valid, so the others are not judged.
        counts = observed[names[COUNTS]].reshape(-1) if COUNTS in names else self._counts(seen, is_shown)
        errors = [np.empty((0, seen.shape[-1]))]
        for image, count in enumerate(counts.tolist()):
            if count not in range(self._rules.places + 1):
                return refused
            valid = slice(int(count))
            error = self._match(self._candidates(image), seen[image, valid], lost[image, valid], is_shown)
            if error is None:
                return refused
            errors.append(error)
        scaled = cast(np.concatenate(errors), np.float32)
        unit = np.ones((), np.float32)
        return {
            name: 0.0 if position == COUNTS else measure.ratio_of(scaled[:, _COLUMNS[position]], unit)
            for position, name in names.items()
        }

    def _as_rows(self, names: dict[int, str], tensors: Tensors) -> np.ndarray:
        """Returns the tensors side by side, by image and place, with zeros for those that are missing."""
        rows = np.zeros((len(self._scores), self._rules.places, 6))
        for position in names.keys() - {COUNTS}:
            rows[..., _COLUMNS[position]] = cast(tensors[names[position]], np.float64).reshape(*rows.shape[:2], -1)
        return rows

    def _counts(self, seen: np.ndarray, is_shown: np.ndarray) -> np.ndarray:
        """Returns for each image how many rows come before the padding."""
        padding = np.array([0, 0, 0, 0, 0, nms_plugins.padding_class(self._node)])
        is_used = (seen != padding)[..., is_shown].any(-1)
        return (is_used * np.arange(1, seen.shape[1] + 1)).max(1)

    def _candidates(self, image: int) -> _Candidates:
        rules = self._rules
        scores = self._scores[image]
        spread = self._score_spread[image]
        classes = scores.shape[1]
        picks = np.flatnonzero(rules.passes(scores + thresholds.SCORE_PLAY_ALONE * spread))
        is_sure = rules.passes(scores - thresholds.SCORE_PLAY_ALONE * spread).reshape(-1)[picks]
        low = (scores - thresholds.SCORE_PLAY_IN_A_PAIR * spread).reshape(-1)[picks]
        high = (scores + thresholds.SCORE_PLAY_IN_A_PAIR * spread).reshape(-1)[picks]
        # Only so many of the best scores take part.
        groups = rules.groups(picks, classes)
        is_sure &= _count_above(high, low, groups) <= rules.most_candidates
        may_enter = _count_above(low, np.nextafter(high, np.inf), groups) < rules.most_candidates
        picks = picks[may_enter]
        corners = nms_plugins.boxes_of(self._corners[image], picks, classes)
        corner_spread = nms_plugins.boxes_of(self._corner_spread[image], picks, classes)
        return _Candidates(
            rows=np.column_stack([nms_plugins.shown(self._node, corners), scores.reshape(-1)[picks], picks % classes]),
            spread=np.column_stack([corner_spread, spread.reshape(-1)[picks], np.full(len(picks), 1e-9)]),
            corners=corners,
            play=thresholds.BOX_PLAY * np.maximum(corner_spread[:, :2], corner_spread[:, 2:]),
            low=low[may_enter],
            high=high[may_enter],
            is_sure=is_sure[may_enter],
        )

    def _match(
        self, rivals: _Candidates, seen: np.ndarray, lost: np.ndarray, is_shown: np.ndarray
    ) -> np.ndarray | None:
        """Returns the scaled errors of one image's rows, or None if the plugin cannot have made that list."""
        from scipy.optimize import linear_sum_assignment

        # A column that was not observed fits anything.
        lost = np.where(is_shown, lost, np.inf)
        cost = np.empty((len(seen), len(rivals.rows)), np.float32)
        for place, row in enumerate(seen):
            cost[place] = cast(
                scaled_error(row, lost[place], rivals.rows[None], rivals.spread[None]).max(-1), np.float32
            )
        fits = cost <= thresholds.ELEMENT_FACTOR
        fitting = np.flatnonzero(fits.any(0))
        unfit = thresholds.ELEMENT_FACTOR * (len(seen) + 1)
        places, taken = linear_sum_assignment(np.where(fits, cost, unfit)[:, fitting])
        kept = fitting[taken]
        if len(kept) < len(seen) or not fits[places, kept].all():
            return None
        # An engine sorts by its own scores, so where the rows show them, no band excuses a rise.
        if not _can_fall(seen[:, _SCORE] - lost[:, _SCORE], seen[:, _SCORE] + lost[:, _SCORE]):
            return None
        # Rows may look alike, so each is given the scores of all the candidates that it may stand for.
        lows = np.where(fits, rivals.low, np.inf).min(1, initial=np.inf)
        highs = np.where(fits, rivals.high, -np.inf).max(1, initial=-np.inf)
        if not _can_fall(lows, highs) or not self._obeys_suppression(rivals, kept, highs):
            return None
        return scaled_error(seen, lost, rivals.rows[None, kept], rivals.spread[None, kept])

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


def _spread(runs: list[np.ndarray], precision: str) -> np.ndarray:
    """Returns the spread of a tensor from its value in the reference, and then in each draw."""
    peak = np.max([measure.deviation(drawn, runs[0]) for drawn in runs[1:]], 0)
    return measure.unit_of(peak, runs[0], FORMATS[precision].numpy, precision)


def _count_above(scores: np.ndarray, bounds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns, for each bound, how many scores of its own group reach it."""
    counts = np.zeros(len(bounds), np.int64)
    for group in np.unique(groups):
        members = groups == group
        counts[members] = members.sum() - np.searchsorted(np.sort(scores[members]), bounds[members])
    return counts


def _can_fall(lows: np.ndarray, highs: np.ndarray) -> bool:
    """Returns whether values within these bounds can be in falling order."""
    return bool(np.all(lows <= np.minimum.accumulate(highs)))
