"""Live engines of TensorRT 8.6.0, one at a time.

TRTLAB_TEST_VIA is the path of the Python that has it, and TRTLAB_TEST_TRTEXEC has any flags that it needs.
"""

import os
import subprocess
from contextlib import closing

import numpy as np
import onnx_ir as ir
import pytest
from graphs import graph, normal, saved, scattering
from int8_models import IN_INT8, RECORDED, calibrated_on, images, network
from planted import found
from special_engines import special_engine

import trtlab
from trtlab import Case, Investigation
from trtlab.base.numerics import Numerics
from trtlab.cli import selfcheck
from trtlab.formats.trtexec_flags import read_command
from trtlab.graph import walk
from trtlab.targets.runner import BuildOptions
from trtlab.targets.tensorrt import TensorRT

VIA, FLAGS = os.environ.get("TRTLAB_TEST_VIA"), os.environ.get("TRTLAB_TEST_TRTEXEC", "")
pytestmark = pytest.mark.skipif(not VIA, reason="needs TRTLAB_TEST_VIA")
X = normal(1, 3, 16, 16)


@pytest.fixture(scope="module", params=["", "1"], ids=["named", "bindings"])
def runner(request):
    """Shared, since TensorRT 8 takes long to start its builder."""
    with pytest.MonkeyPatch.context() as patch, closing(TensorRT(via=VIA)) as runner:
        patch.setenv("TRTLAB_BINDING_API", request.param)
        assert runner.can_run
        yield runner


def start(runner, model, inputs, flags="", out=None, **settings):
    given = {"model": model, "inputs": inputs, "trtexec": f"--onnx=m.onnx {FLAGS} {flags}", **settings}
    return Investigation(Case.of({"optimization_level": 1, **given}), out, runner)


@pytest.mark.parametrize("name", ["dynamic shapes", "integers, booleans and scalars", "a shape input", "Q/DQ"])
def test_the_agent_with_either_way_of_binding(runner, name):
    outcome = selfcheck.check(runner, name, read_command(f"--onnx=m.onnx {FLAGS}").flags)
    assert outcome.startswith("ok"), outcome


def test_a_data_dependent_shape_needs_the_newer_api(runner):
    outcome = selfcheck.check(runner, "a data-dependent shape", read_command(f"--onnx=m.onnx {FLAGS}").flags)
    assert outcome.startswith("refused" if os.environ["TRTLAB_BINDING_API"] else "ok"), outcome


def test_a_real_fault_is_found_shown_and_fixed(runner, tmp_path):
    result = start(runner, saved(scattering(), tmp_path), normal(6, 8)).cure()
    assert (*found(result), result.culprits[0].op) == ("mismatch", "tensorrt", "operator", "ScatterND")
    assert result.fix.verified and result.reproducer.confirmed


def test_an_input_that_enters_a_loop_keeps_its_name(runner):
    model = graph(
        """(float[2] x, bool start) => (float[2] y) <int64 trips = {3}> {
            y = Loop(trips, start, x) <body = step (int64 i, bool go, float[2] v) => (bool on, float[2] n)
            { on = Identity(go)  n = Add(v, v) }> }""",
        16,
    )
    options = BuildOptions(Numerics(typing="weak"), flags=read_command(f"--onnx=m.onnx {FLAGS}").flags)
    assert [spec.name for spec in runner.build(model, options).summary.inputs] == ["x", "start"]


def test_a_kit_finds_a_real_fault(tmp_path, cli):
    path = saved(scattering(), tmp_path)
    np.save(tmp_path / "x.npy", normal(6, 8))
    assert cli("kit", path, "--input", "x.npy", f"--trtexec=--onnx=m.onnx {FLAGS}").returncode == 0
    subprocess.run([VIA, "kit.zip"], cwd=tmp_path, check=True)
    result = trtlab.investigate(path, tmp_path / "x.npy", observed=tmp_path / "kit-result.npz")
    assert (*found(result), result.culprits[0].op) == ("mismatch", "tensorrt", "operator", "ScatterND")


@pytest.mark.parametrize(("given", "taken"), [("fp16:chw4", "fp16:hwc8"), ("fp32:chw32", "fp16:chw2")])
def test_vectorised_inputs_and_outputs(runner, tmp_path, given, taken):
    model = graph("(float[2,5,7,9] x) => (float[2,5,6,8] y) { y = MaxPool<kernel_shape=[2,2]>(x) }", 16)
    flags = f"--fp16 --inputIOFormats={given} --outputIOFormats={taken}"
    result = start(runner, saved(model, tmp_path), normal(2, 5, 7, 9), flags).infer()
    assert result.verdict == "rounding" and len(result.engine.formats) == 2


def test_overflow_is_fixed_by_precision_constraints(runner, tmp_path):
    model = graph(
        """(float[4,64] x) => (float[4,64] y) {
            square = Mul(x, x)  mean = ReduceMean<axes=[1]>(square)  root = Sqrt(mean)  y = Div(x, root) }""",
        16,
    )
    flags = "--fp16 --precisionConstraints=obey --layerPrecisions=*:fp16 --layerOutputTypes=*:fp16"
    result = start(runner, saved(model, tmp_path), normal(4, 64, scale=400), flags).cure()
    assert found(result) == ("mismatch", "tensorrt", "range")
    assert result.fix.verified and ":fp32" in result.fix.trtexec


def test_a_healthy_int8_engine_is_rounding(runner, tmp_path):
    result = calibrated_on(runner, tmp_path, flags=FLAGS).infer()
    assert found(result) == ("rounding", None, "int8") and "TensorRT's calibrator" in " ".join(result.caveats)
    assert "INT8" in {layer.precision for layer in result.engine.layers}


def test_a_bad_int8_calibration_is_fixed(runner, tmp_path):
    result = calibrated_on(runner, tmp_path, 0.2, flags=f"--fp16 {FLAGS}").cure()
    assert (*found(result), result.cause.proof) == ("mismatch", "tensorrt", "calibration", "reproduced")
    assert (result.fix.verified, result.fix.file, result.fix.fp32_nodes) == (True, "fixed.cache", [])
    assert result.fix.latency_after_ms and not result.fix.checks[-1].startswith("0 of")


def test_an_int8_resize_is_found_shown_and_fixed(runner, tmp_path):
    result = calibrated_on(runner, tmp_path, mode="linear", flags=FLAGS).cure()
    assert (*found(result), result.culprits[0].op) == ("mismatch", "tensorrt", "operator", "Resize")
    assert result.fix.verified and result.fix.fp32_nodes == ["Resize_4"] and result.reproducer.confirmed


def test_int8_with_dynamic_shapes(runner, tmp_path):
    model = network()
    for value in walk.values_by_name(model.graph).values():
        if not value.is_initializer():
            value.shape = ir.Shape(["N", 3, 32, 32]) if value.name == "x" else None
    shapes = "--minShapes=x:1x3x32x32 --optShapes=x:2x3x32x32 --maxShapes=x:3x3x32x32"
    result = start(runner, saved(model, tmp_path), images(), f"{IN_INT8} {shapes}").infer()
    assert found(result) == ("rounding", None, "int8") and result.shape_trials


def test_a_kit_carries_its_int8_cache(tmp_path, cli):
    path, flags = saved(network(), tmp_path), f"--trtexec={IN_INT8} --builderOptimizationLevel=1 {FLAGS}"
    np.save(tmp_path / "x.npy", images()[0]["x"])
    assert cli("kit", path, "--input", "x.npy", flags, "--calibration", RECORDED / "dark.cache").returncode == 0
    subprocess.run([VIA, "kit.zip"], cwd=tmp_path, check=True)
    result = trtlab.investigate(path, tmp_path / "x.npy", observed=tmp_path / "kit-result.npz")
    assert found(result) == ("mismatch", "tensorrt", "calibration")


def test_an_engine_file_with_several_profiles(runner, tmp_path, profiled):
    result = start(runner, profiled[0], X, engine=profiled[1]).infer()
    assert result.link("engine-file").state in ("match", "rounding") and "has 3 profiles" in " ".join(result.caveats)
    assert "TensorRT 8.6" in result.labels["engine-file"]


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    model = graph("(float[1,3,H,W] x) => (float[1,3,H,W] y) { t = Tanh(x)  y = Softmax<axis=1>(t) }", 16)
    path = saved(model, tmp_path_factory.mktemp("profiled"))
    return path, special_engine(VIA, path, "profiles")
