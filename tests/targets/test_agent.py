"""The agent by itself: its syntax, its protocol, and how it lays tensors out."""

import ast
import ctypes
import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import trtlab
from trtlab.targets.tensorrt import agent, replies

PACKAGE = Path(trtlab.__file__).parent
TRAVELLING = [PACKAGE / "targets/watched" / name for name in ("trtlab_record.py", "startup/sitecustomize.py")]
TRAVELLING += [
    PACKAGE / name for name in ("targets/tensorrt/agent.py", "repro/scripts/engine.py", "repro/scripts/kit.py")
]


@pytest.mark.parametrize("path", TRAVELLING, ids=lambda path: path.name)
def test_what_travels_needs_only_python_36_and_numpy(path):
    tree = ast.parse(path.read_bytes().decode("ascii"), feature_version=(3, 6))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {getattr(node, "module", None) or alias.name for node in imports for alias in node.names}
    assert {name.split(".")[0] for name in modules} <= (sys.stdlib_module_names - {"pickle"}) | {"numpy"}
    command = [
        sys.executable,
        "-c",
        "import vermin; vermin.main()",
        "-t=3.6-",
        "--eval-annotations",
        "--violations",
        path,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_no_other_file_imports_tensorrt():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not (getattr(node, "module", None) or node.names[0].name).startswith("tensorrt"), path


def test_arrays_and_bytes_cross_the_pipe_as_they_are():
    arrays = {
        "strided": np.arange(24, dtype=np.float16).reshape(2, 3, 4).T,
        "scalar": np.asarray(2**40),
        "empty": np.zeros((3, 0), bool),
        "$bytes": np.float32([np.nan, -np.inf]),
    }
    pipe = io.BytesIO()
    agent.send(pipe, {"feeds": arrays, "model": b"\0\n\xff", "name": "größe"})
    agent.send(pipe, {"next": 1})
    pipe.seek(0)
    message = agent.receive(pipe)
    assert (message["model"], message["name"], agent.receive(pipe)) == (b"\0\n\xff", "größe", {"next": 1})
    for name, array in arrays.items():
        np.testing.assert_array_equal(message["feeds"][name], array, strict=True)


def test_a_cut_message_and_stray_text_are_no_message():
    pipe = io.BytesIO()
    agent.send(pipe, {"data": bytes(100)})
    with pytest.raises(EOFError):
        agent.receive(io.BytesIO(pipe.getvalue()[:-1]))
    with pytest.raises(ValueError, match="not a message"):
        agent.receive(io.BytesIO(b"Welcome to Ubuntu"))


@given(st.lists(st.integers(1, 9), min_size=4, max_size=4), st.sampled_from([2, 4, 8, 32]), st.booleans())
def test_vectorised_layouts_are_those_of_the_documentation(shape, width, channels_last):
    batch, channels, height, columns = shape
    vectors = -(-channels // width)
    tensor = np.arange(1, np.prod(shape) + 1).reshape(shape)
    padded = np.pad(tensor, [(0, 0), (0, vectors * width - channels), (0, 0), (0, 0)])
    if channels_last:  # HWC8 is [N][H][W][C rounded up]
        memory, strides = padded.transpose(0, 2, 3, 1), (height * columns * vectors, 1, columns * vectors, vectors)
    else:  # CHW4 is [N][C / 4][H][W][4]
        memory = padded.reshape(batch, vectors, width, height, columns).transpose(0, 1, 3, 4, 2)
        strides = (vectors * height * columns, height * columns, columns, 1)
    places, room = agent.places_in_memory(shape, strides, 1, width)
    assert room == memory.size and np.array_equal(memory.reshape(-1)[places], tensor)


class Counting:
    """An engine and its context, whose output is as long as its input says, and which lives in host memory.

    As TensorRT 8.6.0 was seen to, it gives the shape of the last run's output where the first time it gives -1.
    """

    num_io_tensors, TensorIOMode, TensorLocation = 2, SimpleNamespace(INPUT=True), SimpleNamespace(HOST=True)
    IOutputAllocator, stream = type("Allocator", (), {}), 0

    def create_execution_context(self):
        self.length = -1
        return self

    def __getattr__(self, method):
        answers = {
            "get_tensor_name": ["x", "y"].__getitem__,
            "get_tensor_mode": lambda name: name == "x",
            "get_tensor_shape": lambda name: (self.length,),
            "get_tensor_dtype": lambda name: SimpleNamespace(name="UINT8"),
            "get_tensor_format": lambda name: SimpleNamespace(name="LINEAR"),
            "infer_shapes": list,
        }
        return answers.get(method, lambda *arguments: True)

    def set_input_shape(self, name, shape):
        (self.given,) = shape
        return True

    def set_output_allocator(self, name, allocator):
        self.allocator = allocator
        return True

    def execute_async_v3(self, stream):
        self.length = self.given
        ctypes.memset(self.allocator.reallocate_output("y", 0, 64, 256), 7, self.length)
        self.allocator.notify_shape("y", [self.length])
        return True


def test_an_output_that_depends_on_the_data_has_each_runs_own_length(monkeypatch):
    monkeypatch.delenv("TRTLAB_BINDING_API", raising=False)
    stand_in = Counting()
    execution = agent._Execution(stand_in, stand_in, stand_in)
    for length in (3, 9, 2):
        assert execution.run({"x": np.zeros(length)}, 0)["y"].tolist() == [7] * length


@pytest.mark.parametrize(
    ("version", "release", "opset"),
    [
        ("8.2.1.9", (8, 2, 1, 9), 13),
        ("8.5.2.2", (8, 5, 2, 2), 16),
        ("8.6.0", (8, 6, 0), 17),
        ("10.7.0.post1", (10, 7, 0), None),
    ],
)
def test_each_release_gets_an_opset_that_its_parser_has(version, release, opset):
    hello = {"library": "tensorrt", "version": version, "typings": ["weak"], "environment": {"OS": "Linux"}}
    traits = replies.traits_in(hello)
    assert (traits.release, traits.export_opset) == (release, opset)
