"""Live engines. Run with `pytest -m gpu` on a machine that has a GPU."""

import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from graphs import graph, normal, overflowing, saved, segmenter
from planted import found
from special_engines import special_engine

import trtlab
from trtlab.base.bundled import DATA
from trtlab.base.numerics import Numerics
from trtlab.cli import selfcheck
from trtlab.formats.onnx_model import write_model
from trtlab.graph.retype import retype
from trtlab.targets.ort import Session
from trtlab.targets.runner import BuildOptions, Traits, run_once
from trtlab.targets.tensorrt import TensorRT, caching

pytestmark = pytest.mark.gpu
X = normal(1, 3, 16, 16)


@pytest.fixture(scope="module", params=["driver", "pycuda", "torch"])
def runner(request):
    if request.param != "driver":
        pytest.importorskip(request.param)
    with closing(TensorRT(memory=request.param)) as runner:
        assert runner.environment()["GPU memory"] == request.param
        yield runner


@pytest.mark.parametrize("name", selfcheck.CHECKS)
def test_the_agent_with_each_memory_back_end(runner, name):
    outcome = selfcheck.check(runner, name)
    if name == "a data-dependent shape" and outcome.startswith("refused"):
        pytest.skip("TensorRT-RTX has no NonZero on this GPU")
    assert outcome.startswith("ok"), outcome


@pytest.mark.parametrize("memory", ["driver", "torch"])
@pytest.mark.parametrize(("precision", "cause"), [(None, "tf32"), ("fp16", "fp16"), ("bf16", "bf16")])
def test_rounding_is_confirmed_in_plain_fp32(tmp_path, memory, precision, cause):
    result = trtlab.investigate(saved(segmenter(), tmp_path), X, precision=precision, gpu_memory=memory)
    assert (*found(result), result.cause.proof) == ("rounding", None, cause, "cured")


def test_overflow_is_found_and_fixed(tmp_path):
    result = trtlab.investigate(saved(overflowing(), tmp_path), (X * 3).astype(np.float16), fix=True)
    assert (
        found(result) == ("mismatch", "tensorrt", "range") and result.fix.verified and result.fix.latency_after_ms > 0
    )


@pytest.mark.parametrize(("seed", "cause"), [(0, "tf32"), (9, "stale-engine")])
def test_an_engine_from_other_weights_is_stale(tmp_path, seed, cause):
    with closing(TensorRT()) as runner:
        (tmp_path / "model.engine").write_bytes(runner.build(segmenter(seed=seed), BuildOptions()).plan())
    result = trtlab.investigate(saved(segmenter(), tmp_path), X, engine=tmp_path / "model.engine")
    assert result.cause.id == cause and (not seed or "other weights than" in result.cause.summary)


def test_an_engine_of_another_release_is_explained(tmp_path):
    (tmp_path / "old.engine").write_bytes(b"ftrt".ljust(24, b"\0") + bytes([8, 6, 1, 6]) + bytes(400))
    result = trtlab.investigate(saved(segmenter(), tmp_path), X, engine=tmp_path / "old.engine")
    assert result.verdict == "incomplete" and "TensorRT 8.6.1.6" in result.summary


def polygraphy_environment():
    with closing(TensorRT()) as runner:
        return {**os.environ, "POLYGRAPHY_USE_TENSORRT_RTX": str(int("RTX" in runner.label))}


def test_outputs_saved_by_real_polygraphy_are_read(tmp_path):
    path = saved(segmenter(), tmp_path)
    command = ["polygraphy", "run", path, "--trt", "--save-inputs", "in.json", "--save-outputs", "out.json"]
    subprocess.run(command, cwd=tmp_path, env=polygraphy_environment(), check=True, capture_output=True)
    result = trtlab.investigate(path, tmp_path / "in.json", observed=tmp_path / "out.json")
    assert result.link("observed").state in ("match", "rounding")


def test_a_real_fault_has_a_reproducer_that_shows_it_and_a_fix(tmp_path):
    pool = "AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>"
    model = graph(f"(float[1,3,16,16] x) => (float[1,3,8,8] y) {{ t = Exp(x)  p = {pool}(t)  y = Tanh(p) }}")
    result = trtlab.investigate(saved(model, tmp_path), X, out=tmp_path / "out", report=False, fix=True)
    with closing(TensorRT()) as runner:
        engine_gives = run_once(runner, model, BuildOptions(), {"x": X})["y"]
    # Whether this release has the fault is settled apart from trtlab's own detection.
    if np.allclose(engine_gives, Session(model).run({"x": X})["y"], atol=1e-3):
        pytest.skip("this TensorRT computes AveragePool with ceil_mode rightly")
    assert (*found(result), result.culprits[0].op) == ("mismatch", "tensorrt", "operator", "AveragePool")
    assert result.fix.verified and result.reproducer.confirmed and "avg" not in result.reproducer.ticket
    assert subprocess.run([sys.executable, tmp_path / "out/repro/repro.py"], capture_output=True).returncode == 1
    done = subprocess.run(
        result.reproducer.commands["Polygraphy"], shell=True, cwd=tmp_path / "out/repro", capture_output=True, text=True
    )
    assert done.returncode == 1 and "Pass Rate: 0.00%" in done.stdout + done.stderr


def test_saved_against_fresh_and_the_shape_sweep(tmp_path):
    path = saved(segmenter(("N", 3, "H", "W")), tmp_path)
    study = trtlab.compare_saved(path, DATA / "images")
    assert study.cause is None and [len(series.scores) for series in study.series.values()] == [3] * 5
    result = trtlab.investigate(path, X, min_shapes="x:1x3x8x8", max_shapes="x:3x3x40x40")
    assert len(result.shape_trials) >= 6 and {trial.state for trial in result.shape_trials} <= {"match", "rounding"}


def test_an_engine_file_runs_under_the_profile_that_admits_the_input(tmp_path):
    path = saved(segmenter(("N", 3, "H", "W")), tmp_path)
    result = trtlab.investigate(path, X, engine=special_engine(sys.executable, path, "profiles"))
    assert result.link("engine-file").state in ("match", "rounding") and "has 3 profiles" in " ".join(result.caveats)


def test_a_stripped_engine_file_is_explained(tmp_path):
    path = saved(segmenter(), tmp_path)
    try:
        stripped = special_engine(sys.executable, path, "stripped")
    except subprocess.CalledProcessError:
        pytest.skip("this TensorRT builds no refittable engine on this GPU")
    result = trtlab.investigate(path, X, engine=stripped)
    assert result.verdict == "incomplete" and "weights stripped" in result.summary
    whole = trtlab.investigate(path, X, engine=special_engine(sys.executable, path, "refittable"))
    assert whole.link("engine-file").state in ("match", "rounding")


def test_an_engine_file_in_fp16_is_not_stale(tmp_path):
    with closing(TensorRT()) as runner:
        plan = runner.build(retype(segmenter(), "fp16"), BuildOptions(Numerics("fp16"))).plan()
    (tmp_path / "model.engine").write_bytes(plan)
    result = trtlab.investigate(saved(segmenter(), tmp_path), X, engine=tmp_path / "model.engine", tf32=False)
    assert result.cause.id in ("fp16", "build-flags")


def test_an_engine_from_the_cache_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("TRTLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(caching, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(Traits, "is_rtx", False)  # which keeps its kernels instead
    with closing(caching.CachingTensorRT()) as runner:
        built = run_once(runner, segmenter(), BuildOptions(), {"x": X})
    monkeypatch.setattr(TensorRT, "build", None)
    with closing(caching.CachingTensorRT()) as runner:
        np.testing.assert_array_equal(run_once(runner, segmenter(), BuildOptions(), {"x": X})["y"], built["y"])


def test_kernels_from_the_cache_serve_other_weights_too(monkeypatch, tmp_path):
    monkeypatch.setenv("TRTLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(caching, "_SLOW_COMPILING_SECONDS", 0)
    for model in (segmenter(), segmenter(seed=1)):
        with closing(caching.CachingTensorRT()) as runner:
            outputs = run_once(runner, model, BuildOptions(Numerics(tf32=False)), {"x": X})
            np.testing.assert_allclose(outputs["y"], Session(model).run({"x": X})["y"], atol=1e-4)
            assert len(list(tmp_path.rglob("*.npz"))) == runner.traits.is_rtx


def test_builds_that_share_kernels_keep_their_own_constants():
    with closing(TensorRT()) as runner:
        for alpha in (0.1, 0.3):
            model = graph(f"(float[1,3,16,16] x) => (float[1,3,16,16] y) {{ y = LeakyRelu<alpha={alpha}>(x) }}")
            outputs = run_once(runner, model, BuildOptions(), {"x": X})
            np.testing.assert_allclose(outputs["y"], np.maximum(X, alpha * X), 1e-6)


def test_a_deployed_graph_is_measured_against_labels(tmp_path):
    source, deployed = saved(segmenter(), tmp_path), tmp_path / "half.onnx"
    write_model(retype(segmenter(), "fp16"), deployed)
    labels = Session(segmenter()).run({"x": X})["y"].argmax(1)
    result = trtlab.investigate(source, X, deployed=deployed, labels=labels)
    assert (result.verdict, result.cause.id) == ("rounding", "fp16") and result.dataset.values["tensorrt"] > 0.95


def test_a_mistake_of_the_caller_is_told_from_the_engine(tmp_path):
    with closing(TensorRT()) as runner:
        swapped = run_once(runner, segmenter(), BuildOptions(), {"x": X[:, ::-1].copy()})
    result = trtlab.investigate(saved(segmenter(), tmp_path), X, observed=swapped)
    assert found(result) == ("mismatch", "caller", "channel-order") and "engine is right" in result.cause.summary
