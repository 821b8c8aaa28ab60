"""Unedited programs on live engines: each passes as it is, and has a planted mistake named.

Those on TensorRT-RTX need only a GPU. The others run where their variable is set:

    TRTLAB_TEST_VIA             the Python that has TensorRT 8.6, with TRTLAB_TEST_TRTEXEC for any flags that it needs
    TRTLAB_TEST_CXXFLAGS        what g++ needs to compile and link against that TensorRT and CUDA's runtime
    TRTLAB_TEST_ONNXRUNTIME     a folder with onnxruntime-gpu and NVIDIA's TensorRT-RTX provider
    TRTLAB_TEST_TORCH_TENSORRT  a folder with Torch-TensorRT
"""

import os
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from graphs import graph, normal

import trtlab
from trtlab.base.numerics import Numerics
from trtlab.formats.capture import read_capture
from trtlab.formats.onnx_model import write_model
from trtlab.formats.trtexec_flags import read_command
from trtlab.targets.runner import BuildOptions
from trtlab.targets.tensorrt import TensorRT
from trtlab.targets.watched import program

PROGRAMS = Path(__file__).parents[1] / "support/programs"
FRAMES = np.random.default_rng(0).random((3, 1, 3, 32, 32), np.float32)
MODEL = graph(
    "(float[1,3,32,32] x, float[3,1,1] w) => (float[1,3,32,32] y) { m = Mul(x, w)  y = Softsign(m) }",
    16,
    w=normal(3, 1, 1),
)
VIA = os.environ.get("TRTLAB_TEST_VIA")
RIGHT_AND_BGR = pytest.mark.parametrize("how", ["right", "bgr"])


def needs(*variables):
    return pytest.mark.skipif(not all(map(os.environ.get, variables)), reason=f"needs {' and '.join(variables)}")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(MODEL, Path("m.onnx"))
    np.save("frames.npy", FRAMES)
    FRAMES.tofile("frames.bin")
    Path("meant").mkdir()
    for number, frame in enumerate(FRAMES):
        np.save(f"meant/{number}.npy", frame)


def saved_plan(tmp_path_factory, runner, options):
    path = tmp_path_factory.mktemp("plan") / "m.plan"
    with closing(runner):
        path.write_bytes(runner.build(MODEL, options).plan())
    return path


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return saved_plan(tmp_path_factory, TensorRT(), BuildOptions())


@pytest.fixture(scope="module")
def plan_of_8(tmp_path_factory):
    flags = read_command(f"--onnx=m.onnx {os.environ.get('TRTLAB_TEST_TRTEXEC', '')}").flags
    return saved_plan(
        tmp_path_factory, TensorRT(via=VIA), BuildOptions(Numerics(typing="weak"), optimization_level=1, flags=flags)
    )


def watched(*command, packages=None, model="m.onnx", **settings):
    """`packages` is a variable that names a folder, which only the program gets on its path."""
    with pytest.MonkeyPatch.context() as patch:
        if packages:
            patch.setenv("PYTHONPATH", os.environ[packages], prepend=os.pathsep)
        assert program.record(list(map(str, command)), Path("calls")) == 0
    return trtlab.investigate(model, "meant", observed="calls", **settings)


def check(result, how, library):
    assert library in result.labels["watched"]
    states = [answer.state for answer in result.program.answers]
    if how == "bgr":
        assert (result.verdict, result.stage, result.cause.id) == ("mismatch", "caller", "channel-order"), result
        assert states == ["wrong", "right", "unknown"]
    else:
        assert result.exit_status == 0 and states == ["right", "right", "unknown"], result
    assert result.program.site.startswith("with_")


@pytest.mark.gpu
@RIGHT_AND_BGR
def test_pycuda_buffers(plan, how, capfd):
    command = [sys.executable, PROGRAMS / "with_pycuda.py", plan, "frames.npy", how]
    check(watched(*command), how, "TensorRT-RTX")
    assert capfd.readouterr().out == subprocess.run(command, capture_output=True, text=True).stdout
    assert read_capture(Path("calls")).calls[0].engine.bytes == plan.stat().st_size


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["right", "bgr", "execute_v2"])
def test_pytorch_buffers(plan, how):
    check(watched(sys.executable, PROGRAMS / "with_torch.py", plan, "frames.npy", how), how, "TensorRT-RTX")


@pytest.mark.gpu
def test_watching_hides_no_missing_synchronisation(plan):
    result = watched(sys.executable, PROGRAMS / "with_torch.py", plan, "frames.npy", "other-stream")
    assert result.verdict == "mismatch" and result.cause.id == "stale-buffer", result


@pytest.mark.gpu
def test_a_cuda_graph_is_left_whole_and_never_passes(plan, capfd):
    result = watched(sys.executable, PROGRAMS / "with_torch.py", plan, "frames.npy", "graph")
    assert result.verdict == "incomplete" and "CUDA graph" in result.summary, result
    assert len(set(capfd.readouterr().out.split())) == len(FRAMES)


@needs("TRTLAB_TEST_VIA")
@RIGHT_AND_BGR
def test_the_binding_api(plan_of_8, how):
    check(watched(VIA, PROGRAMS / "with_bindings.py", plan_of_8, "frames.npy", how), how, "TensorRT 8")


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    path = tmp_path_factory.mktemp("cpp") / "with_cpp"
    flags = ["-w", f"-I{program.HEADER.parent}", *shlex.split(os.environ["TRTLAB_TEST_CXXFLAGS"])]
    subprocess.run(["g++", PROGRAMS / "with_cpp.cpp", "-o", path, *flags], check=True)
    return path


@needs("TRTLAB_TEST_VIA", "TRTLAB_TEST_CXXFLAGS")
@pytest.mark.parametrize("method, how", [("enqueueV3", "right"), ("enqueueV3", "bgr"), ("enqueueV2", "right")])
def test_a_cpp_program(plan_of_8, executable, method, how):
    check(watched(executable, plan_of_8, "frames.bin", method, how), how, "TensorRT 8")


@RIGHT_AND_BGR
def test_onnxruntime_on_the_cpu(how):
    result = watched(sys.executable, PROGRAMS / "with_onnxruntime.py", "m.onnx", "frames.npy", "cpu", how)
    check(result, how, "CPUExecutionProvider")


@pytest.mark.gpu
@needs("TRTLAB_TEST_ONNXRUNTIME")
@RIGHT_AND_BGR
@pytest.mark.parametrize("provider", ["cuda", "rtx"])
def test_onnxruntime_on_the_gpu(provider, how):
    command = [sys.executable, PROGRAMS / "with_onnxruntime.py", "m.onnx", "frames.npy", provider, how]
    result = watched(*command, packages="TRTLAB_TEST_ONNXRUNTIME")
    check(result, how, "ONNX Runtime")
    assert provider in result.labels["watched"].lower()


@pytest.mark.gpu
@needs("TRTLAB_TEST_TORCH_TENSORRT")
@RIGHT_AND_BGR
def test_torch_tensorrt_against_its_pytorch_source(how):
    script = PROGRAMS / "with_torch_tensorrt.py"
    source = {"model": f"{script}:build", "exporter": "legacy"}
    result = watched(sys.executable, script, "frames.npy", how, packages="TRTLAB_TEST_TORCH_TENSORRT", **source)
    check(result, how, "Torch-TensorRT")
