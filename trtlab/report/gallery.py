"""The samples and the classes that suffer most."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtlab.report import pictures, strips
from trtlab.report.html import number
from trtlab.report.view import OutputView, views_of
from trtlab.result import DatasetScores, Link, Result
from trtlab.tasks.scores import Scores

_SAMPLES, _CLASSES = 5, 12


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


def worst_classes(result: Result) -> dict[str, Any] | None:
    """Returns the classes that lose most of the metric and the backends to list, or None if it has no classes."""
    scores, link = result.dataset, result.decisive
    if not (scores and link and len(own := scores.classes.get(link.backend, {})) > 1):
        return None
    right = scores.classes["reference"]
    labels = sorted(own | right, key=lambda label: _sign(link) * (own.get(label, 0) - right.get(label, 0)))
    backends = ["reference", link.backend] if scores.labelled else [link.backend]
    return {"labels": labels[:_CLASSES], "backends": backends, "left_out": len(labels[_CLASSES:])}


def _loss(scores: DatasetScores | None, link: Link, index: int) -> float:
    """Returns how much of the metric the sample loses."""
    if scores is None or index >= len(values := scores.by_sample.get(link.backend, [])):
        return 0.0
    return _sign(link) * (scores.by_sample["reference"][index] - values[index])


def _sign(link: Link) -> int:
    """-1 where the run is PyTorch or a graph's source. Those are right, so it is the reference that loses."""
    return -1 if link.stage in ("export", "conversion") else 1


def _entry(view: OutputView, link: Link) -> dict[str, Any]:
    scores, index = view.result.dataset, view.sample
    words = f"Error ÷ band is {number(link.ratios[index])}."
    if isinstance(view.task, Scores):
        words = f"{_answers(view)} {words}"
    elif scores and index < len(values := scores.by_sample.get(link.backend, [])):
        reference = scores.shown(scores.by_sample["reference"][index])
        right = f", and {reference} in the reference" if scores.labelled else ""
        words = f"Its {scores.words.removeprefix('your ')} is {scores.shown(values[index])}{right}. {words}"
    pixels = pictures.image_in(view.result.tensors.get((index, "input"), {}), _row(view))
    photo = None if pixels is None else pictures.photo(pixels, pixels.shape[:2])
    return {"sample": index, "words": words, "strip": strips.worst(view, with_labels=True), "photo": photo}


def _top_classes(view: OutputView) -> list[np.ndarray]:
    groups = ({view.output: view.arrays[backend]} for backend in ("reference", view.suspect))
    return [np.argmax(view.task.predictions(group), -1) for group in groups]


def _row(view: OutputView) -> int:
    """Returns the first row of the batch whose top class changes."""
    return int(np.not_equal(*_top_classes(view)).argmax()) if isinstance(view.task, Scores) else 0


def _answers(view: OutputView) -> str:
    right, own = (view.class_name(int(classes[_row(view)])) for classes in _top_classes(view))
    truth = view.truth(_row(view))
    label = "" if truth is None else f"Labelled {view.class_name(int(truth))}. "
    return label + (f"Both say {own}." if own == right else f"The reference says {right}, this run {own}.")
