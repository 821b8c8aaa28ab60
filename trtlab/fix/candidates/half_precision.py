"""Fixes a model that half precision ruins, at the least cost in speed. The search runs on the CPU's emulation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from trtlab import thresholds
from trtlab.base.number_formats import FORMATS
from trtlab.diagnose.precision.kinds import MASK
from trtlab.diagnose.precision.widening import Test, Widening, with_margin
from trtlab.fix.candidates.mixed_precision import can_mix, in_fp32
from trtlab.fix.half_edits import CLAMP_MASKS, with_masks_clamped, with_products_rescaled
from trtlab.fix.problem import Candidate, Problem
from trtlab.fix.range_needs import range_needs
from trtlab.fix.verify import holds
from trtlab.graph import walk
from trtlab.numerics.band import Band
from trtlab.numerics.noise import PRODUCTS

# With more of its products in FP32 than this, a model is likely to be faster in BF16.
_COSTLY_SHARE = 0.2


def propose(problem: Problem) -> Iterator[Candidate]:
    """Yields fixes that pass in emulation, the one that should be fastest first."""
    if not (problem.is_of_format and can_mix(problem)):
        return
    may_edit = problem.build.numerics.typing == "strong"
    graph = problem.model.graph
    said: list[str] = []
    if may_edit and _has_mask_culprit(problem) and (clamped := with_masks_clamped(graph)):
        graph = clamped
        said.append(CLAMP_MASKS)
    widening = Widening(graph, problem.build.numerics.format, _test(problem))
    needs = range_needs(problem, widening)
    names = widening.fewest([*needs.wide, *problem.diagnosis.fp32_nodes])
    if names is None:
        problem.tried.append("Keep every node in FP32. Rejected: in emulation the result is still not right.")
        return
    if may_edit and (rescaled := _rescaled(problem, widening, names, needs.peaks, said)):
        yield rescaled
    products = [node for node in graph.graph if node.op_type in PRODUCTS]
    is_costly = sum(node.name in names for node in products) > _COSTLY_SHARE * len(products)
    if is_costly:
        yield from _in_bf16(problem)
    if names or said:
        yield in_fp32(problem, names, graph, said)
    if not is_costly:
        yield from _in_bf16(problem)


def all_but_products(problem: Problem) -> Iterator[Candidate]:
    """Yields a wider fix, for inputs or kernels that the emulation of one sample did not foresee."""
    if not (problem.is_of_format and can_mix(problem)):
        return
    widening = Widening(problem.model.graph, problem.build.numerics.format, _test(problem))
    cheap = [walk.name_of(node) for node in widening.narrow_nodes() if node.op_type not in PRODUCTS]
    if names := widening.fewest([*cheap, *range_needs(problem, widening).wide]):
        yield in_fp32(problem, names)


def _test(problem: Problem, band: Band | None = None) -> Test:
    if not problem.goal:
        return with_margin(problem.evidence, band)
    return lambda run: holds(problem, problem.build.facts, run, [problem.feeds])


def _has_mask_culprit(problem: Problem) -> bool:
    finding = problem.diagnosis.finding
    return finding is not None and any(culprit.kind == MASK for culprit in finding.culprits)


def _rescaled(
    problem: Problem, widening: Widening, names: list[str], peaks: Mapping[str, float], said: list[str]
) -> Candidate | None:
    """Returns the fix in which products whose results overflow stay in half precision, at a smaller scale."""
    room = FORMATS[widening.format].largest / thresholds.RANGE_HEADROOM
    exponents = {name: math.ceil(math.log2(peak / room)) for name, peak in peaks.items()}
    rescaling = with_products_rescaled(widening.graph, exponents)
    if rescaling is None:
        return None
    wide = [*(name for name in names if name not in rescaling.exponents), *rescaling.restoring]
    count = len(rescaling.exponents)
    products = "one product" if count == 1 else f"{count} products"
    words = f"Compute {products} at up to {2 ** max(rescaling.exponents.values())} times smaller scale, which is exact."
    if not Widening(rescaling.graph, widening.format, _test(problem)).suffices(wide):
        problem.tried.append(f"{words} Rejected: in emulation the result is not right.")
        return None
    candidate = in_fp32(problem, wide, rescaling.graph, [*said, words], rescaling.layers)
    pytorch = "\n".join(filter(None, [rescaling.pytorch, candidate.pytorch]))
    return replace(candidate, label="rescaled", pytorch=pytorch)


def _in_bf16(problem: Problem) -> Iterator[Candidate]:
    """BF16 has FP32's range and fewer digits than FP16, so it can only help where the range is at fault."""
    build = problem.build
    if problem.cause != "range" or build.numerics.format != "fp16" or build.numerics.typing != "strong":
        return
    numerics = replace(build.numerics, format="bf16")
    test = _test(problem, problem.reference.band(problem.feeds, numerics))
    if not Widening(problem.model.graph, numerics.format, test).suffices(()):
        problem.tried.append("Build in BF16. Rejected: in emulation it keeps too few digits.")
        return
    yield Candidate(
        "Build in BF16, which has the range of FP32. It needs an Ampere GPU or a later one.",
        problem.model.graph_for(numerics),
        replace(build.options, numerics=numerics),
        settings={"precision": "bf16"},
        pytorch="model.to(torch.bfloat16)",
        label="BF16",
    )
