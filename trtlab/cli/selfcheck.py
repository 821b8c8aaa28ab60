"""Small engines that test trtlab's adapter against the TensorRT that is installed."""

from __future__ import annotations

import importlib.util
from contextlib import closing

import numpy as np
import onnx_ir as ir

from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Tensors
from trtlab.compare.band import Band
from trtlab.graph.prepare import prepare
from trtlab.graph.retype import retype
from trtlab.runners.contract import BuildOptions, EngineFailure, Runner
from trtlab.runners.profile import ranges_of
from trtlab.runners.tensorrt import TensorRT

_CONV = "(float[N,8,H,W] x, float[4,8,3,3] w) => (float[N,4,A,B] y) { c = Conv(x, w)  y = Relu(c) }"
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
    "a data-dependent shape": "(float[2,8,9,9] x) => (int64[4,K] y) { r = Relu(x)  y = NonZero(r) }",
    "Q/DQ": "(float[2,8,9,9] x) => (float[2,8,9,9] y) <float s = {0.05}, int8 z = {0}> "
    "{ q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }",
}
CHECKS = tuple(_GRAPHS)


def run_checks() -> int:
    """Returns 1 if a check fails. An operator that this TensorRT refuses is reported, and is no failure."""
    failed = False
    for memory in [name for name in ("pycuda", "torch") if importlib.util.find_spec(name)]:
        with closing(TensorRT(memory=memory)) as runner:
            for name in CHECKS if runner.can_run else ():
                outcome = check(runner, name)
                failed |= outcome.startswith("FAILED")
                print(f"{memory:8}{name:32}{outcome}", flush=True)
            if not runner.can_run:
                print(f"{memory:8}not checked: {runner.lack}")
    return int(failed)


def check(runner: Runner, name: str) -> str:
    """One line that starts with ok, refused or FAILED."""
    model = prepare(ir.from_onnx_text(f'<ir_version: 10, opset_import: ["": 18]> check {_GRAPHS[name]}'))
    model = retype(model, name.lower()) if name in ("FP16", "BF16") else model
    sizes = [(2, 8, 9, 9), (3, 8, 17, 12)] if name == "dynamic shapes" else [(2, 8, 9, 9)]
    samples = [_feeds(model, size) for size in sizes]
    shapes, values = ranges_of(samples)
    options = BuildOptions(Numerics(tf32=name != "FP32 without TF32"), shapes=shapes, values=values, timeout=120)
    try:
        with closing(runner.build(model, options)) as built:
            engine = runner.load(built.plan(), options, new_process=True) if name == "saved and loaded" else built
            judgements = [Band.of(model, feeds, options.numerics).judge(engine.run(feeds)) for feeds in samples]
            latency = engine.latency_ms(samples[0])
    except EngineFailure as failure:
        return f"{'refused' if failure.kind == 'unsupported' else 'FAILED'}: {failure.message}"
    worst = max(judgement.ratio for judgement in judgements)
    return f"{'ok' if all(j.inside for j in judgements) else 'FAILED'}: error {worst:.2g} of the band, {latency:.3f} ms"


def _feeds(model: ir.Model, shape: tuple[int, ...]) -> Tensors:
    random = np.random.default_rng(0)
    known = {"x": random.standard_normal(shape, np.float32), "w": random.standard_normal((4, 8, 3, 3), np.float32)}
    known |= {"n": np.asarray(2**33, np.int64), "size": np.array([16, 81], np.int64)}
    return {str(value.name): known[str(value.name)] for value in model.graph.inputs}
