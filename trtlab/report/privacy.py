"""What a private page may show. Each copy names the fields that it keeps, so a new field stays out by default."""

from __future__ import annotations

from trtlab.result import (
    Comparison,
    Culprit,
    Effect,
    EngineSummary,
    Finding,
    Fix,
    Installation,
    Link,
    QuantizationLoss,
    Result,
)

_SETTINGS = (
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
)


def shareable(result: Result) -> Result:
    """The result as it is, or `anonymous` if its case is private."""
    return anonymous(result) if result.case.get("private") else result


def anonymous(result: Result) -> Result:
    """A copy without tensors, names, source lines, the graph's make-up, or words quoted from a library."""
    loss = result.quantization
    return Result(
        name="Private model",
        verdict=result.verdict,
        stage=result.stage,
        cause=result.cause,
        culprits=[_culprit(culprit) for culprit in result.culprits],
        fix=_fix(result.fix) if result.fix else None,
        summary=result.own_words.summary,
        caveats=list(result.own_words.caveats),
        own_words=result.own_words,
        further=[Finding(item.stage, item.cause, [_culprit(c) for c in item.culprits]) for item in result.further],
        links=[_link(link) for link in result.links],
        labels=result.labels,
        samples=[f"sample {index}" for index in range(len(result.samples))],
        focus=result.focus,
        engine=EngineSummary(seconds=result.engine.seconds) if result.engine else None,
        quantization=QuantizationLoss(loss.own, loss.engine, {}) if loss else None,
        experiments=result.experiments,
        reproducer=result.reproducer,
        case={key: value for key, value in result.case.items() if key in _SETTINGS},
        environment=result.environment,
        seconds=result.seconds,
        installations=[
            Installation(item.backend, item.environment, item.numerics, EngineSummary(seconds=item.engine.seconds))
            for item in result.installations
        ],
    )


def _culprit(culprit: Culprit) -> Culprit:
    return Culprit(
        node=culprit.op,
        op=culprit.op,
        attributes=culprit.attributes,
        cause=culprit.cause,
        pattern=culprit.pattern,
        computed=culprit.computed,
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
    )


def _comparison(item: Comparison, output: str) -> Comparison:
    return Comparison(
        output, item.level, item.ratio, item.problem, item.relative_error, item.relative_band, item.outside, item.size
    )


def _effect(item: Effect, output: str) -> Effect:
    return Effect(output, item.task, item.summary, item.changed, item.total, item.near_ties)
