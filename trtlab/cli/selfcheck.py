"""Small engines that test trtlab's agent against the TensorRT that is installed."""

from __future__ import annotations

from contextlib import closing

import numpy as np
import onnx_ir as ir

from trtlab.base.builder_flags import BuilderFlags
from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Tensors
from trtlab.graph.prepare import prepare
from trtlab.numerics.band import Band
from trtlab.subject.model import converted
from trtlab.targets.profile import ranges_of
from trtlab.targets.runner import BuildOptions, EngineFailure, Runner
from trtlab.targets.tensorrt import TensorRT

_WEIGHTS = ", ".join(f"{weight:.4f}" for weight in np.random.default_rng(1).standard_normal(4 * 8 * 3 * 3))
_CONV = (
    f"(float[N,8,H,W] x) => (float[N,4,A,B] y) <float[4,8,3,3] w = {{{_WEIGHTS}}}> {{ c = Conv(x, w)  y = Relu(c) }}"
)
_GRAPHS = {
    "FP32 with TF32": _CONV,
    "FP32 without TF32": _CONV,
    "FP16": _CONV,
    "BF16": _CONV,
    "dynamic shapes": _CONV,
    "saved and loaded": _CONV,
    "integers, booleans and scalars": "(float[2,8,9,9] x, int64 n) => (int64[2,1,9,9] y, bool[2,8,9,9] b) "
    "{ a = ArgMax<axis=1>(x)  y = Add(a, n)  m = Neg(x)  b = Greater(x, m) }",
    "a shape input": "(float[2,8,9,9] x, int64[2] size) => (float[A,B] y) { y = Reshape(x, size) }",
    "a data-dependent shape": "(float[N,8,H,W] x) => (int64[4,K] y) { r = Relu(x)  y = NonZero(r) }",
    "Q/DQ": "(float[2,8,9,9] x) => (float[2,8,9,9] y) <float s = {0.05}, int8 z = {0}> "
    "{ q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }",
}
CHECKS = tuple(_GRAPHS)


def run_checks(via: str | None = None) -> int:
    """Prints each check, and returns 1 if one fails. An operator that this TensorRT refuses is no failure."""
    failed = False
    for memory in ("driver", "pycuda", "torch"):
        with closing(TensorRT(memory=memory, via=via)) as runner:
            for name in CHECKS if runner.can_run else ():
                outcome = check(runner, name)
                failed |= outcome.startswith("FAILED")
                print(f"{memory:8}{name:32}{outcome}", flush=True)
            if not runner.can_run:
                print(f"{memory:8}not checked: {runner.lack}")
    return int(failed)


def check(runner: Runner, name: str, flags: BuilderFlags | None = None) -> str:
    """Builds and runs that check's engine. Returns one line that starts with ok, refused or FAILED."""
    traits = runner.traits
    header = f'<ir_version: 8, opset_import: ["": {traits.highest_opset or 18}]>'
    precision = name.lower() if name in ("FP16", "BF16") else "fp32"
    numerics = Numerics(precision, name != "FP32 without TF32", traits.typings[0])
    model = converted(prepare(ir.from_onnx_text(f"{header} check {_GRAPHS[name]}")), numerics)
    sizes = [(2, 8, 9, 9), (3, 8, 17, 12)] if name in ("dynamic shapes", "a data-dependent shape") else [(2, 8, 9, 9)]
    # TensorRT 8 computes INT64 in 32 bits.
    large = 2**20 if (8,) <= traits.release < (9,) else 2**33
    samples = [_feeds(model, size, large) for size in sizes]
    shapes, values = ranges_of(samples)
    options = BuildOptions(numerics, shapes=shapes, values=values, timeout=300, flags=flags or BuilderFlags())
    try:
        with closing(runner.build(model, options)) as built:
            engine = runner.load(built.plan(), options, new_process=True) if name == "saved and loaded" else built
            judgements = [Band.of(model, feeds, numerics).judge(engine.run(feeds)) for feeds in samples]
            latency = engine.latency_ms(samples[0])
    except EngineFailure as failure:
        lacks = failure.kind == "unsupported" or (failure.kind == "unavailable" and "TensorRT" in failure.message)
        status = "refused" if lacks else "FAILED"
        return f"{status}: {failure.message}"
    worst = max(judgement.ratio for judgement in judgements)
    status = "ok" if all(judgement.inside for judgement in judgements) else "FAILED"
    return f"{status}: error {worst:.2g} of the band, {latency:.3f} ms"


def _feeds(model: ir.Model, shape: tuple[int, ...], large: int) -> Tensors:
    random = np.random.default_rng(0)
    known = {"x": random.standard_normal(shape, np.float32)}
    known |= {"n": np.asarray(large, np.int64), "size": np.array([16, 81], np.int64)}
    return {str(value.name): known[str(value.name)] for value in model.graph.inputs}
