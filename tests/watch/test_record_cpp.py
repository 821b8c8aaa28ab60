"""The C++ header, compiled against mocks of TensorRT and CUDA."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from trtlab.formats.capture import read_capture
from trtlab.targets.watched import program

SOURCE = """#include "trtlab_record.h"
int main() {
    MockStream stream;
    float x[6], y[6], frames[3][6] = {{1, 2, 3, 4, 5, 6}, {7}, {8}};
    void* bindings[] = {x, y};
    nvinfer1::IExecutionContext context{{}, {x, y}};
    for (int frame = 0; frame < 3; ++frame) {
        cudaMemcpyAsync(x, frames[frame], sizeof x, cudaMemcpyHostToDevice, &stream);
        context.enqueueV3(&stream);
        if (frame == 0) TRTLAB_RECORD(context, &stream);
        else TRTLAB_RECORD(context, &stream, bindings);
        if (frame < 2) cudaStreamSynchronize(&stream);
    }
    stream.status = cudaStreamCaptureStatusActive;
    TRTLAB_RECORD(context, &stream);
    std::_Exit(9);
}
"""


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    path = tmp_path_factory.mktemp("cpp") / "infer"
    path.with_suffix(".cpp").write_text(SOURCE)
    mocks = Path(__file__).parents[1] / "support/mock_headers"
    flags = ["-std=c++14", "-Wall", "-Wextra", "-Werror", f"-I{mocks}", f"-I{program.HEADER.parent}"]
    subprocess.run(["g++", *flags, path.with_suffix(".cpp"), "-o", path], check=True)
    return str(path)


def test_calls_are_recorded_in_stream_order_and_survive_a_crash(executable, tmp_path):
    assert program.record([executable], tmp_path / "calls") == 9
    capture = read_capture(tmp_path / "calls")
    first, second, unfinished, in_graph = capture.calls
    x = np.arange(1, 7, dtype="float32").reshape(2, 3)
    np.testing.assert_equal({item.name: capture.array(item) for item in first.tensors}, {"x": x, 'y "1"\\': -x})
    assert capture.array(second.tensors[1])[0, 0] == -7
    assert (first.method, first.line, second.method, first.engine.version) == ("enqueueV3", 10, "enqueueV2", "8.6.0")
    assert "ended before" in unfinished.problem and "CUDA graph" in in_graph.problem


def test_without_trtlab_each_run_writes_a_new_bounded_capture(executable, tmp_path):
    for _ in range(2):
        subprocess.run([executable], cwd=tmp_path, env={"TRTLAB_CALLS": "1"})
    capture = read_capture(tmp_path / "trtlab.capture")
    assert len(capture.calls) == 1 and capture.limited
