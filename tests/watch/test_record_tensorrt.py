"""The recorder's hooks for TensorRT, on stand-ins. tests/targets/test_gpu_watch.py runs them on live engines."""

import hashlib
import subprocess
import sys
from types import SimpleNamespace

import fake_tensorrt
import numpy as np
import pytest
from graphs import normal

from trtlab.formats.capture import read_capture
from trtlab.targets.watched import program, trtlab_record

STREAM, OTHER_STREAM = 7, 8
FRAMES = [normal(2, 5, seed=seed) for seed in range(4)]


@pytest.fixture
def start(tmp_path, monkeypatch):
    def start(bindings=False, most_calls=32):
        driver, path = fake_tensorrt.Driver(), tmp_path / "capture"
        monkeypatch.setattr(trtlab_record, "load_driver", lambda: driver)
        monkeypatch.setattr(trtlab_record.StreamReader, "_spare", {})
        trt = fake_tensorrt.library(driver, np.tanh, FRAMES[0], bindings)
        trtlab_record.start_capture(path)
        trtlab_record.hook_tensorrt(trtlab_record.Recorder(path, most_calls), trt)
        context = trt.IExecutionContext(trt.Runtime().deserialize_cuda_engine(b"plan"))
        x, y = np.zeros_like(FRAMES[0]), np.zeros_like(FRAMES[0])
        context.addresses = {"x": x.ctypes.data, "y": y.ctypes.data}

        def read():
            driver.synchronize(STREAM)
            fake_tensorrt.finish()
            return read_capture(path)

        return SimpleNamespace(driver=driver, context=context, x=x, y=y, read=read, path=path)

    return start


def tensors_of(capture):
    return [{tensor.name: capture.array(tensor) for tensor in call.tensors} for call in capture.calls]


@pytest.mark.parametrize(
    "method, bindings",
    [("execute_async_v3", False), ("execute_v2", False), ("execute_v2", True), ("execute_async_v2", True)],
)
def test_each_way_of_running_is_recorded(start, method, bindings):
    gpu = start(bindings)
    addresses = [0, 0] * bindings + list(gpu.context.addresses.values())
    keywords = {"bindings": addresses} if "v2" in method else {}
    keywords |= {"stream_handle": STREAM} if "async" in method else {}
    for frame in FRAMES:
        gpu.x[...] = frame
        assert getattr(gpu.context, method)(**keywords) is True
        gpu.driver.synchronize(STREAM)
        np.testing.assert_array_equal(gpu.y, np.tanh(frame))
    capture = gpu.read()
    np.testing.assert_equal(tensors_of(capture), [{"x": frame, "y": np.tanh(frame)} for frame in FRAMES])
    call = capture.calls[0]
    assert (call.method, call.file, call.synchronous) == (method, __file__, "async" not in method)
    assert "getattr(gpu.context, method)" in call.code
    assert (call.engine.bytes, call.engine.sha256) == (4, hashlib.sha256(b"plan").hexdigest())


def test_watching_waits_for_no_stream_and_records_in_stream_order(start):
    gpu = start()
    for frame in FRAMES:
        gpu.driver.upload(gpu.x, frame, STREAM)
        gpu.context.execute_async_v3(STREAM)
    assert not gpu.driver.synchronized and not gpu.y.any()
    assert [call.problem for call in read_capture(gpu.path).calls] == [
        "the program ended before the call had finished"
    ] * 4
    np.testing.assert_equal(tensors_of(gpu.read()), [{"x": frame, "y": np.tanh(frame)} for frame in FRAMES])


def test_a_copy_on_another_stream_shows_as_the_frame_before(start):
    gpu = start()
    for frame in FRAMES:
        gpu.driver.upload(gpu.x, frame, OTHER_STREAM)
        gpu.context.execute_async_v3(STREAM)
        gpu.driver.synchronize(STREAM)
        gpu.driver.synchronize(OTHER_STREAM)
    np.testing.assert_equal([call["x"] for call in tensors_of(gpu.read())[1:]], FRAMES[:-1])


def test_an_input_that_is_written_during_the_call_is_marked(start):
    gpu = start()
    gpu.context.meanwhile = lambda: np.copyto(gpu.x, FRAMES[1])
    gpu.context.execute_async_v3(STREAM)
    capture = gpu.read()
    assert capture.calls[0].tensors[0].changed
    assert not tensors_of(capture)[0]["x"].any()


@pytest.mark.parametrize("is_synchronous", [True, False])
def test_an_input_that_is_also_the_output_is_recorded_as_it_went_in(start, is_synchronous):
    gpu = start()
    gpu.x[...] = FRAMES[0]
    gpu.context.addresses["y"] = gpu.x.ctypes.data
    gpu.context.execute_v2([gpu.x.ctypes.data] * 2) if is_synchronous else gpu.context.execute_async_v3(STREAM)
    capture = gpu.read()
    np.testing.assert_equal(tensors_of(capture), [{"x": FRAMES[0], "y": np.tanh(FRAMES[0])}])
    assert not capture.calls[0].tensors[0].changed


def test_calls_that_cannot_be_watched_are_said_and_left_alone(start):
    gpu = start()
    gpu.driver.capturing.add(STREAM)
    assert gpu.context.execute_async_v3(STREAM)
    assert len(gpu.driver.queues[STREAM]) == 1, "the graph holds the engine's work and nothing else"
    gpu.driver.capturing.clear()
    gpu.context.engine.layout = "CHW32"
    assert gpu.context.execute_async_v3(STREAM)
    gpu.context.engine.layout = "LINEAR"
    gpu.context.refuses = True
    assert gpu.context.execute_async_v3(STREAM) is False
    graph, vectorised, refused = gpu.read().calls
    assert "CUDA graph" in graph.problem and "CHW32" in vectorised.problem
    assert refused.failed and not graph.failed


def test_past_the_limit_nothing_is_copied(start):
    gpu = start(most_calls=2)
    for _ in range(2):
        gpu.context.execute_async_v3(STREAM)
        gpu.read()
    assert len(gpu.driver.host_blocks) == 3, "page-locked memory is used again"
    for _ in range(5):
        gpu.context.execute_async_v3(STREAM)
    assert len(gpu.driver.queues[STREAM]) == 5
    capture = gpu.read()
    assert len(capture.calls) == 2 and capture.limited == {capture.calls[0].engine.id}


@pytest.mark.parametrize("library", ["tensorrt_rtx", "tensorrt_lean"])
def test_the_real_libraries_are_hooked_and_have_what_the_hooks_call(tmp_path, library):
    script = f"""
import inspect, re, sys
import {library} as trt
from trtlab.targets.watched import trtlab_record
for method in (trt.IExecutionContext.execute_v2, trt.IExecutionContext.execute_async_v3, trt.Runtime.deserialize_cuda_engine):
    assert method.__wrapped__
source = inspect.getsource(trtlab_record._ExecuteAsyncV3)
names = re.findall(r"\\b_?(engine|context)\\.(\\w+)", source)
assert len(names) > 8
for owner, name in names:
    getattr(trt.ICudaEngine if owner == "engine" else trt.IExecutionContext, name)
"""  # noqa: E501
    (tmp_path / "check.py").write_text(script)
    command = [sys.executable, program.RECORDER, "check.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
