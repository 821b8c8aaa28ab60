"""The samples that suffer most."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtlab.report import pictures, sides, strips
from trtlab.report.html import number
from trtlab.report.view import OutputView, views_of
from trtlab.result import DatasetScores, Link, Result
from trtlab.tasks.scores import Scores

_SAMPLES = 5


def gallery(result: Result) -> list[dict[str, Any]]:
    """Returns a caption and pictures for each of the worst samples of the run that the verdict rests on."""
    link = result.decisive
    if link is None or len(link.ratios) < 2:
        return []
    stored = [index for index, backend in result.tensors if backend == link.backend and index < len(link.ratios)]
    ranks = {index: (_loss(result.dataset, link, index), link.ratios[index]) for index in stored}
    differing = [index for index in stored if ranks[index][0] or link.state != "match"]
    worst = sorted(differing, key=ranks.__getitem__)
    views = [next(iter(views_of(result, index)), None) for index in worst[::-1][:_SAMPLES]]
    return [_entry(view, link) for view in views if view]


def _loss(scores: DatasetScores | None, link: Link, index: int) -> float:
    """Returns how much of the metric the sample loses."""
    if scores is None or index >= len(values := scores.by_sample.get(link.backend, [])):
        return 0.0
    loss = scores.by_sample["reference"][index] - values[index]
    # Against labels, what a source gains on the reference is what the graph has lost.
    return -loss if scores.labelled and sides.is_source(link) else loss


def _entry(view: OutputView, link: Link) -> dict[str, Any]:
    scores, index = view.result.dataset, view.sample
    words = f"Error ÷ band is {number(link.ratios[index])}."
    if isinstance(view.task, Scores):
        words = f"{_answers(view)} {words}"
    elif scores and index < len(scores.by_sample.get(link.backend, [])):
        words = f"{_metric_of(view, scores, link)} {words}"
    photo = pictures.image_in(view.result.tensors.get((index, "input"), {}), _row(view))
    return {"sample": index, "words": words, "strip": strips.worst(view, with_labels=True), "photo": photo}


def _metric_of(view: OutputView, scores: DatasetScores, link: Link) -> str:
    own, reference = (scores.shown(scores.by_sample[backend][view.sample]) for backend in (link.backend, "reference"))
    opening = f"Its {scores.words.removeprefix('your ')} is"
    if not scores.labelled:
        return f"{opening} {own}."
    if view.right == "reference":
        return f"{opening} {own}, and {reference} in the reference."
    return f"{opening} {reference}, and {own} in your source."


def _top_classes(view: OutputView) -> list[np.ndarray]:
    groups = ({view.output: view.arrays[backend]} for backend in (view.right, view.wrong))
    return [np.argmax(view.task.predictions(group), -1) for group in groups]


def _row(view: OutputView) -> int:
    """Returns the first row of the batch whose top class changes."""
    return int(np.not_equal(*_top_classes(view)).argmax()) if isinstance(view.task, Scores) else 0


def _answers(view: OutputView) -> str:
    right, own = (view.class_name(int(classes[_row(view)])) for classes in _top_classes(view))
    truth = view.truth(_row(view))
    label = "" if truth is None else f"Labelled {view.class_name(int(truth))}. "
    if own == right:
        return f"{label}Both say {own}."
    if view.right == "reference":
        return f"{label}The reference says {right}, this run {own}."
    return f"{label}Your source says {right}, the graph {own}."
