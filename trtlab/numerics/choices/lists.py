"""Whether observed rows are a list that TopK, NMS or NonZero could have made from its candidates."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.number_formats import FORMATS
from trtlab.base.tensors import cast
from trtlab.graph import walk
from trtlab.numerics import decisions
from trtlab.numerics.choices.branches import Table
from trtlab.numerics.choices.nms import overlapping
from trtlab.numerics.choices.rivals import Unclear

_MOST_PAIRS = 20_000_000


@dataclass(frozen=True)
class Candidates:
    """The candidates of one lane under every outcome of the earlier choices, each of them once."""

    score: np.ndarray
    low: np.ndarray
    high: np.ndarray
    # Takes part whichever way the earlier choices fall and, in NMS, is sure to pass the threshold.
    firm: np.ndarray
    # By variant, candidate and element.
    values: np.ndarray
    spread: np.ndarray
    # For NMS: each box's image and class, and its `NmsBoxes.edges`.
    group: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, tables: list[Table], lane: int) -> Candidates:
        """Returns one lane's candidates.

        Under another outcome a candidate has another index, so it is known by its score and its row.
        """
        variants = max(len(table.values) for table in tables)
        parts = []
        known = []
        for table in tables:
            field = table.field
            boxes = table.field.boxes
            used = np.flatnonzero(field.valid[lane])
            index = field.index[lane, used]
            cycled = np.arange(variants) % len(table.values)
            values, spread = (array[:, lane, used][cycled].swapaxes(0, 1) for array in (table.values, table.spread))
            firm = boxes.must_pass[index] if boxes else index >= 0
            group, edges = (boxes.group(index), boxes.edges(index)) if boxes else (0 * index, 0 * index)
            score, low, high = (array[lane, used] for array in (field.score, field.low, field.high))
            parts.append((score, low, high, firm, values, spread, group, edges))
            known += _numbered([(s, g, row.tobytes()) for s, g, row in zip(score, group, values[:, 0], strict=True)])
        first: dict[tuple, int] = {}
        same = np.array([first.setdefault(key, at) for at, key in enumerate(known)], np.int64)
        kept, counts = np.unique(same, return_counts=True)
        score, low, high, firm, values, spread, group, edges = map(np.concatenate, zip(*parts, strict=True))
        np.minimum.at(low, same, low.copy())
        np.maximum.at(high, same, high.copy())
        firm = firm[kept] & (counts == len(tables))
        rows = values[kept].swapaxes(0, 1), spread[kept].swapaxes(0, 1)
        return cls(score[kept], low[kept], high[kept], firm, *rows, group[kept], edges[kept])


def scaled_error(seen: np.ndarray, slack: np.ndarray, values: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Returns each element's error over its spread, from the nearest variant along the first axis of `values`."""
    with np.errstate(all="ignore"):
        scaled = np.maximum(np.abs(seen - values) - slack, 0) / spread
    same = (seen == values) | (np.isnan(seen) & np.isnan(values))
    return np.where(same, 0, np.where(np.isfinite(values) & ~np.isnan(scaled), scaled, np.inf)).min(0)


def match_list(
    node: ir.Node, tables: list[Table], lane: int, seen: np.ndarray, slack: np.ndarray, precision: str
) -> np.ndarray | None:
    """Returns the scaled error of the rows `seen` from their candidates, or None if no such list is possible.

    Rows may look alike, as labels do. A rule then counts as broken only if it is broken however they are read.
    """
    from scipy.optimize import linear_sum_assignment

    rivals = Candidates.of(tables, lane)
    if len(seen) * len(rivals.score) > _MOST_PAIRS:
        raise Unclear
    cost = np.empty((len(seen), len(rivals.score)), np.float32)
    for place, (row, lost) in enumerate(zip(seen, slack, strict=True)):
        cost[place] = cast(scaled_error(row, lost, rivals.values, rivals.spread).max(-1), np.float32)
    fits = cost <= thresholds.ELEMENT_FACTOR
    if not fits.any(1).all() or len(seen) > len(rivals.score):
        return None
    if node.op_type == "NonMaxSuppression":
        needed = _check_suppression(rivals, fits, tables, seen, slack, precision)
    else:
        needed = _check_ranking(node, rivals, fits, seen, slack, precision)
    limit = min((table.field.places for table in tables if table.field.is_cut), default=math.inf)
    if needed is None or len(seen) > limit:
        return None
    if len(seen) == limit:  # those that may come after the last row were cut off
        last = np.flatnonzero(fits[-1])
        needed = needed & (rivals.low > rivals.high[last].max()) & (rivals.group <= rivals.group[last].min())
    # Every row needs a candidate of its own, and every candidate that is needed a row.
    bonus = thresholds.ELEMENT_FACTOR * (len(seen) + 1)
    places, taken = linear_sum_assignment(np.where(fits, cost - bonus * needed, 2 * bonus * (len(seen) + 1)))
    if not fits[places, taken].all() or needed[taken].sum() < needed.sum():
        return None
    return scaled_error(seen, slack, rivals.values[:, taken], rivals.spread[:, taken])


def _check_ranking(
    node: ir.Node, rivals: Candidates, fits: np.ndarray, seen: np.ndarray, slack: np.ndarray, precision: str
) -> np.ndarray | None:
    """Returns the candidates that a ranking cannot have left out, or None if the rows are out of order."""
    if walk.attribute(node, "sorted", 1):
        sign = -1 if decisions.is_ascending(node) else 1
        ceiling = _ceiling(rivals, fits, np.zeros(len(rivals.score)))
        if ceiling is None or not _shown_scores_fall(rivals, seen, slack, precision, sign):
            return None
    else:
        ceiling = np.where(fits, rivals.high, -np.inf).max(1).min()
    return rivals.firm if node.op_type == "NonZero" else rivals.firm & (rivals.low > ceiling)


def _check_suppression(
    rivals: Candidates, fits: np.ndarray, tables: list[Table], seen: np.ndarray, slack: np.ndarray, precision: str
) -> np.ndarray | None:
    """Returns the candidates that NMS cannot have left out, or None if the rows break its rules."""
    boxes = tables[0].field.boxes
    assert boxes is not None
    # ONNX leaves the order open: ONNX Runtime lists class by class, and TensorRT all of an image's boxes by score.
    for section in (rivals.group, rivals.group // boxes.classes):
        in_order = fits.copy()
        if _ceiling(rivals, in_order, section) is not None:
            break
    else:
        return None
    fits &= in_order
    kept = np.flatnonzero(fits.any(0))
    if len(np.unique(section[kept])) == 1 and not _shown_scores_fall(rivals, seen, slack, precision, 1):
        return None
    alike = rivals.group[kept, None] == rivals.group
    clash = alike[:, kept] & overlapping(rivals.edges[kept], rivals.edges[kept], boxes.overlap, surely=True)
    readings = fits[:, kept].astype(np.float32)
    can_coexist = readings @ ~clash @ readings.T > 0
    np.fill_diagonal(can_coexist, True)
    if not can_coexist.all():
        return None
    threats = alike & overlapping(rivals.edges[kept], rivals.edges, boxes.overlap, surely=False)
    threats &= (rivals.high[kept, None] >= rivals.low) & (kept[:, None] != np.arange(len(rivals.score)))
    needed = rivals.firm & ~threats.any(0)
    for group in np.unique(rivals.group[kept]):
        members = rivals.group == group
        if np.count_nonzero(~fits[:, ~members].any(1)) > boxes.most:
            return None
        highs = np.where(fits & members, rivals.high, -np.inf).max(1)
        if np.count_nonzero(highs > -np.inf) >= boxes.most:  # the list is full, which excuses those below its last
            needed &= ~members | (rivals.low > np.sort(highs)[-boxes.most])
    return needed


def _ceiling(rivals: Candidates, fits: np.ndarray, section: np.ndarray) -> float | None:
    """Returns the most that the last row can have scored, or None if the rows cannot be in order.

    Sections ascend, and scores fall within each. Readings that break the order are struck from `fits`.
    """
    current = -np.inf
    ceiling = np.inf
    for row in fits:
        row &= (section > current) | ((section == current) & (rivals.low <= ceiling))
        if not row.any():
            return None
        earliest = section[row].min()
        best = rivals.high[row & (section == earliest)].max()
        current, ceiling = earliest, min(ceiling, best) if earliest == current else best
    return ceiling


def _shown_scores_fall(rivals: Candidates, seen: np.ndarray, slack: np.ndarray, precision: str, sign: int) -> bool:
    """Returns whether the scores that the rows show are in order.

    An engine sorts by its own scores, so no band excuses a rise.
    """
    if len(np.unique(rivals.score)) < 2:
        return True
    shown = np.all(sign * rivals.values == rivals.score[:, None], (0, 1))
    scores = sign * seen[:, shown]
    lost = slack[:, shown]
    # They may be wider copies of the scores that were sorted, and those differ by less than one narrow step.
    step = np.ldexp(0.99, np.frexp(scores)[1] - 1 - FORMATS[precision].bits)
    step = np.maximum(step, FORMATS[precision].smallest_subnormal)
    return not np.any((scores - lost)[1:] > np.minimum.accumulate(scores + lost + step)[:-1])


def _numbered(keys: list[tuple]) -> list[tuple]:
    """Returns the keys, each with a count that tells it from the equal keys before it."""
    counts: Counter[tuple] = Counter()
    numbered = []
    for key in keys:
        counts[key] += 1
        numbered.append((*key, counts[key]))
    return numbered
