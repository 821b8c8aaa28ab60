"""What a private page may show. Each copy names the fields that it keeps, so a new field stays out by default."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from trtlab.base.scrub import folders_in, without_folders
from trtlab.report.reword import reworded
from trtlab.result import (
    Answer,
    Cause,
    Comparison,
    Culprit,
    DatasetScores,
    Effect,
    EngineSummary,
    Finding,
    Fix,
    Installation,
    LayerCost,
    Link,
    QuantizationLoss,
    Result,
    SavedStudy,
    Series,
    WatchedProgram,
)

_CUSTOM = "a custom operator"
PUBLIC_SETTINGS = (
    "precision",
    "typing",
    "tf32",
    "workspace",
    "optimization_level",
    "opset",
    "exporter",
    "atol",
    "rtol",
    "private",
    "forecast",
)


def shareable(result: Result) -> Result:
    """Returns the result as a page may show it: without the folders of its files, or anonymous if it is private."""
    if result.case.get("private"):
        return _without_custom_operators(anonymous(result), _custom_operators(result))
    folders = folders_in(result.case)
    return _reworded(result, lambda text: without_folders(text, folders)) if folders else result


def anonymous(result: Result) -> Result:
    """Returns a copy without tensors, names, source lines, the graph's make-up, or words quoted from a library."""
    return Result(
        name="Private model",
        verdict=result.verdict,
        stage=result.stage,
        cause=result.cause and _cause(result.cause),
        culprits=[_culprit(culprit) for culprit in result.culprits],
        fix=_fix(result.fix) if result.fix else None,
        summary=result.own_words.summary,
        caveats=list(result.own_words.caveats),
        own_words=result.own_words,
        further=[_finding(item) for item in result.further],
        links=[_link(link) for link in result.links],
        labels=result.labels,
        samples=[f"sample {index}" for index in range(len(result.samples))],
        focus=result.focus,
        engine=EngineSummary(seconds=result.engine.seconds) if result.engine else None,
        quantization=_quantization(result.quantization) if result.quantization else None,
        experiments=result.experiments,
        reproducer=result.reproducer,
        case={key: value for key, value in result.case.items() if key in PUBLIC_SETTINGS},
        environment=result.environment,
        seconds=result.seconds,
        dataset=_dataset(result.dataset) if result.dataset else None,
        folder=result.folder,
        program=_program(result.program) if result.program else None,
        installations=[
            Installation(item.backend, item.environment, item.numerics, EngineSummary(seconds=item.engine.seconds))
            for item in result.installations
        ],
    )


def shareable_study(study: SavedStudy) -> SavedStudy:
    """Returns the study or, if it is private, a copy without names and without a library's words."""
    if not study.private:
        return study
    series = {
        key: Series(item.label, item.scores, item.ratios, item.wrong, item.note and "It did not run.")
        for key, item in study.series.items()
    }
    summary = study.summary
    for note in filter(None, (item.note for item in study.series.values())):
        summary = summary.replace(note, "")
    return SavedStudy([f"sample {index}" for index in range(len(study.samples))], series, summary, study.cause)


def _custom_operators(result: Result) -> set[str]:
    """Returns the names of the custom operators. Older results list none, so any that ONNX lacks counts too."""
    from onnx import defs

    named = {culprit.op for culprit in _all_culprits(result)}
    if result.model is None:
        return {name for name in named if not defs.has(name)}
    return {name for name in [*named, *result.model.operators] if not defs.has(name)} | {*result.model.custom_operators}


def _without_custom_operators(copy: Result, names: set[str]) -> Result:
    """Returns `copy` without these operators' names and attributes, also in its sentences."""
    if not names:
        return copy
    for culprit in _all_culprits(copy):
        if culprit.op in names:
            culprit.attributes = {}
    pattern = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?!\w)")
    return _reworded(copy, lambda text: pattern.sub(_CUSTOM, text))


def _all_culprits(result: Result) -> list[Culprit]:
    return [*result.culprits, *(culprit for finding in result.further for culprit in finding.culprits)]


def _reworded(result: Result, change: Callable[[str], str]) -> Result:
    return replace(reworded(replace(result, tensors={}), change), tensors=result.tensors)


def _program(program: WatchedProgram) -> WatchedProgram:
    answers = [Answer(item.question, item.state, item.text) for item in program.answers]
    return WatchedProgram(program.calls, program.call, "", "", answers)


def _cause(cause: Cause) -> Cause:
    return Cause(cause.id, cause.proof, cause.without_names or cause.summary, cause.correction)


def _finding(finding: Finding) -> Finding:
    return Finding(finding.stage, _cause(finding.cause), [_culprit(culprit) for culprit in finding.culprits])


def _culprit(culprit: Culprit) -> Culprit:
    return Culprit(
        node=culprit.op,
        op=culprit.op,
        attributes=culprit.attributes,
        cause=culprit.cause,
        pattern=culprit.pattern,
        computed=culprit.computed,
        kind=culprit.kind,
    )


def _fix(fix: Fix) -> Fix:
    return Fix(
        fix.summary,
        fix.verified,
        file=fix.file,
        settings=fix.settings,
        checks=fix.checks,
        tried=fix.tried,
        latency_before_ms=fix.latency_before_ms,
        latency_after_ms=fix.latency_after_ms,
        timings=fix.timings,
    )


def _quantization(loss: QuantizationLoss) -> QuantizationLoss:
    layers = [LayerCost(item.op, item.op, item.loss, item.error) for item in loss.layers]
    return QuantizationLoss(
        loss.own, loss.engine, {}, loss.metric, loss.samples, loss.values, layers, ranges=[], in_points=loss.in_points
    )


def _dataset(item: DatasetScores) -> DatasetScores:
    return DatasetScores(
        item.metric, item.values, item.words, item.is_share, item.labelled, item.images, item.intervals, item.losses
    )


def _link(link: Link) -> Link:
    return Link(
        link.backend,
        link.stage,
        link.state,
        advisory=link.advisory,
        sample=link.sample,
        comparisons=[_comparison(item, f"output {index}") for index, item in enumerate(link.comparisons)],
        effects=[_effect(item, f"output {index}") for index, item in enumerate(link.effects)],
        ratios=link.ratios,
        errors=link.errors,
        overall=link.overall,
        harm=link.harm,
    )


def _comparison(item: Comparison, output: str) -> Comparison:
    return Comparison(
        output, item.level, item.ratio, item.problem, item.relative_error, item.relative_band, item.outside, item.size
    )


def _effect(item: Effect, output: str) -> Effect:
    return Effect(output, item.task, item.summary, item.changed, item.total, item.near_ties)
