"""The parts of the report, each made from a result. In a notebook they are `trtlab.show`."""

from __future__ import annotations

import importlib
import math
from typing import Any

from trtlab.base.background import in_background
from trtlab.base.number_formats import FORMATS
from trtlab.report import pictures, sides, strips
from trtlab.report.gallery import gallery
from trtlab.report.headline import split_summary
from trtlab.report.html import Section, section
from trtlab.report.links import file_link
from trtlab.report.metric import metric_tables
from trtlab.report.modules import module_tree
from trtlab.report.neighbourhood import neighbourhood
from trtlab.report.origin import origin_of
from trtlab.report.privacy import shareable, shareable_study
from trtlab.report.seen import changed_inputs
from trtlab.report.ticket import ticket_of
from trtlab.report.view import BoxView, OutputView, PictureView, view_of, views_of
from trtlab.report.viewer import viewer
from trtlab.result import Effect, Result, SavedStudy
from trtlab.tasks.plain import PlainTensor

_PICTURED_OUTPUTS, _PICTURED_SLICES = 3, 3


def verdict(result: Result) -> Section:
    """Shows the verdict with its cause and fix, and pictures of the right, wrong and fixed output."""
    place, result = origin_of(result).place, shareable(result)
    masks = next(filter(None, map(strips.worst, views_of(result))), None)
    lead, reasons = split_summary(result)
    return section("verdict", result=result, lead=lead, reasons=reasons, place=place, masks=masks)


def whole(found: Result | SavedStudy) -> Section:
    """Shows a result, or a study of a saved engine, that is the last expression of a cell."""
    return overview(found) if isinstance(found, Result) else saved_study(found)


def overview(result: Result) -> Section:
    """Shows the verdict and the table of runs."""
    return Section(verdict(result).html + chain(result).html)


def export(result: Result) -> Section:
    """Shows the graph's inputs, outputs and operators."""
    if "observed" not in result.case:  # a build comes next, and leaves this process idle
        in_background(_figures)
    return section("export", result=shareable(result))


def engine(result: Result) -> Section:
    """Shows what was built, and what the builder warned of."""
    return section("engine", result=shareable(result)) if result.engine else Section()


def chain(result: Result) -> Section:
    """Shows each backend's error, the worst element in all of them, and the data set's figures."""
    result = shareable(result)
    if not result.links:
        return Section()
    judged = {link.backend: sides.judged(result, link) for link in result.links}
    series = {judged[link.backend]: link.ratios for link in result.links if len(link.ratios) > 1 and not link.advisory}
    return section(
        "chain",
        result=result,
        judged=judged,
        source=sides.contradicted_source(result),
        worst=_worst_element(result),
        curve=_figures().over_samples(series) if series else None,
        metric=metric_tables(result),
    )


def dataset(result: Result) -> Section:
    """Shows each backend's metric, also by class, and the worst samples. `chain` and `overlay` include these."""
    result = shareable(result)
    if not result.dataset:
        return Section(why_empty="There is no metric to show. That takes several samples, --labels or a --metric.")
    return section("dataset", result=result, metric=metric_tables(result), gallery=gallery(result))


def overlay(result: Result) -> Section:
    """Shows masks or boxes over the image, or the picture that suits another kind of output."""
    result = shareable(result)
    views = views_of(result)
    if not views:
        is_private = result.case.get("private")
        return section("note", text="This page is private, so it has no pictures.") if is_private else Section()
    outputs = [_pictured(view, first=view is views[0]) for view in views[:_PICTURED_OUTPUTS]]
    others = [item for item in gallery(result) if item["sample"] != result.focus]
    return section("overlay", result=result, outputs=outputs, left_out=len(views) - len(outputs), gallery=others)


def diagnosis(result: Result) -> Section:
    """Shows the cause, the culprits and the experiments."""
    result = shareable(result)
    if result.verdict not in ("mismatch", "failure") or not result.cause:
        return Section(why_empty="There is no fault to diagnose.")
    culprits = {culprit.node for culprit in result.culprits}
    plot = _figures().error_along_graph(result.node_errors, culprits) if len(result.node_errors) > 1 else None
    maps = result.tensors.get((result.focus, "layer-error"), {})
    wrong_alone = culprits & {item.node for item in result.node_errors if item.local > 1}
    heat = {name: pictures.share_map(maps[name]) for name in wrong_alone if name in maps and maps[name].size > 1}
    is_hidden = bool(culprits) and all(item.total <= 1 for item in result.node_errors)
    drawn = {"plot": plot, "heat": heat, "graph": neighbourhood(result), "modules": module_tree(result)}
    return section("diagnosis", result=result, **drawn, is_hidden=is_hidden, seen=changed_inputs(result))


def ranges(result: Result) -> Section:
    """Shows each tensor's largest magnitude along the graph, against the limits of half precision."""
    result = shareable(result)
    if not (result.peaks and any(result.peaks.values)):
        return Section(why_empty="This applies only to a forecast of half precision, or to a fault of that format.")
    values = result.peaks.values
    number = FORMATS[result.peaks.format]
    beyond = sum(value > number.largest for value in values)
    plot = _half_figures().peaks_along_graph(result.peaks, result.culprits)
    others = [value for value in values if not math.isclose(value, number.largest, rel_tol=2e-3)]
    counts = {"count": len(values), "beyond": beyond, "clamped": len(values) - len(others)}
    return section("ranges", result=result, format=number, peak=max(others, default=0), plot=plot, **counts)


def quantization(result: Result) -> Section:
    """Shows what INT8 costs, the tensors whose scales do not fit, and the costliest layers."""
    result = shareable(result)
    if not (loss := result.quantization):
        return Section(why_empty="This applies only to a quantised model.")
    plot = importlib.import_module("trtlab.report.quantization").ranges(loss.ranges) if loss.ranges else None
    return section("quantization", result=result, plot=plot)


def cure(result: Result) -> Section:
    """Shows the fix with its checks, and what else was tried."""
    result = shareable(result)
    if not result.fix:
        return Section(why_empty="There is no fix to show. For a fault, --fix searches for one.")
    view = next((view for view in views_of(result) if "fixed" in view.backends), None)
    masks = strips.worst(view) if view else None
    figure = _figures().of_output(view, view.principals) if view and not masks else None
    timings = result.fix.timings
    speed = _half_figures().error_against_latency(timings) if len(timings) > 2 else None
    return section("fix", result=result, masks=masks, figure=figure, speed=speed)


def ticket(result: Result) -> Section:
    """Shows the ticket's text, the reproducer, what is being shared, and the versions."""
    link = file_link(result, "repro.zip")
    return section("ticket", result=shareable(result), reproducer=link, ticket=ticket_of(result))


def shapes(result: Result) -> Section:
    """Shows the engine's error at each size that was tried."""
    result = shareable(result)
    if not result.shape_trials:
        return Section(why_empty="No other shapes were tried. That takes a model with dynamic shapes, and a GPU.")
    return section("shapes", result=result)


def saved_study(study: SavedStudy) -> Section:
    """Shows the top score over the samples, for each way of running the engine."""
    study = shareable_study(study)
    scores = {series.label: series.scores for series in study.series.values() if series.scores}
    return section("saved", study=study, curve=_figures().over_samples(scores, True))


def _figures() -> Any:
    """Imports the module of plots when it is first needed, since matplotlib is slow to load."""
    return importlib.import_module("trtlab.report.figures")


def _half_figures() -> Any:
    return importlib.import_module("trtlab.report.half_precision")


def _pictured(view: OutputView, first: bool) -> dict[str, Any]:
    """Returns one output's pictures, as overlay.html takes them. Only the `first` output gets several slices."""
    planes = view.worst_planes(view.suspect)
    shown: dict[str, Any] = dict.fromkeys(("viewer", "boxes", "figure", "heat"))
    shown |= {"view": view, "effect": _effect_in(view), "slices": []}
    if isinstance(view, BoxView):
        return shown | {"boxes": strips.worst(view)}
    if isinstance(view, PictureView):
        if first and len(view.planes) > 1:
            shown["slices"] = [strips.pixels(view, plane) for plane in planes[1:_PICTURED_SLICES]]
        return shown | {"viewer": viewer(view, planes[0])}
    shown["figure"] = _figures().of_output(view, view.principals)
    if isinstance(view.task, PlainTensor) and min(view.size) >= 4:
        shown["heat"] = (view.heat(view.suspect, planes[0]), view.plane_name(planes[0]))
    return shown


def _effect_in(view: OutputView) -> Effect | None:
    """Returns what the difference does to the task. With a postprocess function, that is measured on its result."""
    link = view.result.link(view.suspect)
    if not link or link.sample != view.sample or view.is_processed != bool(view.result.case.get("postprocess")):
        return None
    own = (item for item in link.effects if view.is_processed or item.output == view.output)
    return next((item for item in own if item.task == view.task.name), None)


def _worst_element(result: Result) -> dict[str, Any] | None:
    link = result.decisive
    compared = [item for item in link.comparisons if item.size and item.worst_error] if link else []
    if not compared or (result.focus, "reference") not in result.tensors:
        return None
    worst = max(compared, key=lambda item: item.ratio)
    view = view_of(result, result.focus, worst.output)
    backends = [backend for backend in dict.fromkeys([view.right, *view.arrays]) if backend in view.arrays]
    values = {view.label(backend): float(view.arrays[backend][tuple(worst.worst_index)]) for backend in backends}
    return {"comparison": worst, "by_backend": values}
