"""The tables of a data set's metric: by run, and by class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trtlab.report import sides
from trtlab.result import DatasetScores, Result

_LISTED_CLASSES = 12


@dataclass(frozen=True)
class _Row:
    name: str
    value: float
    interval: list[float] | None
    # Against the right backend, where there are labels.
    loss: float | None = None
    loss_interval: list[float] | None = None
    judgement: str = ""


def metric_tables(result: Result) -> dict[str, Any] | None:
    """Returns the tables as metric.html takes them, or None if the result has no metric."""
    scores = result.dataset
    if scores is None:
        return None
    right = sides.right_backend(result)
    if right not in scores.values:
        right = "reference"
    rows = _against_labels(result, scores, right) if scores.labelled else _agreement(result, scores, right)
    return {"rows": rows, "is_source_right": right != "reference", "classes": _worst_classes(result, scores, right)}


def _against_labels(result: Result, scores: DatasetScores, right: str) -> list[_Row]:
    rows = [_Row(sides.caption(result, right), scores.values[right], scores.intervals.get(right))]
    for backend, value in scores.values.items():
        if backend == right:
            continue
        # The stored intervals are of losses against the reference, so against a source only the reference has one.
        span, judgement = None, ""
        if right == "reference":
            link = result.link(backend)
            span = scores.losses.get(backend)
            judgement = scores.judgement(backend) if link is None or not sides.is_source(link) else ""
        elif backend == "reference":
            span = sorted(-end for end in scores.losses.get(right, []))
            judgement = scores.judgement(right, is_source=True)
        name, loss = sides.caption(result, backend), scores.values[right] - value
        rows.append(_Row(name, value, scores.intervals.get(backend), loss, span, judgement))
    return rows


def _agreement(result: Result, scores: DatasetScores, right: str) -> list[_Row]:
    """Where the graph is wrong, agreeing with it is no merit, so the runs that do are left out."""
    links = [link for link in result.links if link.backend in scores.values and right in ("reference", link.backend)]
    return [
        _Row(sides.judged(result, link), scores.values[link.backend], scores.intervals.get(link.backend))
        for link in links
    ]


def _worst_classes(result: Result, scores: DatasetScores, right: str) -> dict[str, Any] | None:
    """Returns the classes that lose most of the metric and their values by run, or None if it has no classes."""
    link = result.decisive
    if link is None or len(scores.classes.get(link.backend, {})) < 2:
        return None
    if scores.labelled:
        wrong = link.backend if right == "reference" else "reference"
        before, after = scores.classes[right], scores.classes[wrong]
        columns = [(sides.caption(result, right), before), (sides.caption(result, wrong), after)]
    else:
        before, after = scores.classes["reference"], scores.classes[link.backend]
        columns = [(sides.judged(result, link), after)]
    labels = sorted(before | after, key=lambda label: after.get(label, 0) - before.get(label, 0))
    return {"labels": labels[:_LISTED_CLASSES], "columns": columns, "left_out": len(labels[_LISTED_CLASSES:])}
