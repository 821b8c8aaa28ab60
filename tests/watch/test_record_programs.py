"""Whole programs under the recorder, on ONNX Runtime's CPU provider."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from graphs import graph

from trtlab.errors import InputError
from trtlab.formats.capture import is_capture, read_capture
from trtlab.formats.onnx_model import write_model
from trtlab.targets.watched import program

START = """import sys, numpy as np, onnxruntime as ort
session = ort.InferenceSession("m.onnx", providers=["CPUExecutionProvider"])
x = np.arange(6, dtype="float32").reshape(2, 3)
"""
X = np.arange(6, dtype="float32").reshape(2, 3)
CAPTURE = Path("calls")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(graph("(float[N,3] x) => (float[N,3] y, float[N,3] z) { y = Neg(x)  z = Add(x, x) }"), Path("m.onnx"))


def write(text, start=START):
    Path("infer.py").write_text(start + textwrap.dedent(text))


def watched(text, *flags, start=START, **more):
    write(text, start)
    status = program.record([sys.executable, *flags, "infer.py"], CAPTURE, **more)
    return status, read_capture(CAPTURE)


def tensors_of(capture):
    return [{tensor.name: capture.array(tensor) for tensor in call.tensors} for call in capture.calls]


def test_every_way_of_running_a_session():
    status, capture = watched("""
        session.run(None, {"x": x})
        session.run(output_names=["z"], input_feed={"x": x.tolist()})
        session.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(x)})
        binding, z = session.io_binding(), np.zeros_like(x)
        binding.bind_cpu_input("x", x)
        binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
        binding.bind_output("y")
        x += 1
        session.run_with_iobinding(binding)
        binding.bind_input("x", "cpu", 0, np.float32, (1, 3), x.ctypes.data)
        binding.clear_binding_outputs()
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x[1:]))
        session.run_with_iobinding(binding)
        session.run(["y"], {"x": np.zeros((0, 3), "float32")})
        session.run(["y"], {"x": np.asfortranarray(x)})
    """)
    inputs = [X, X, X, X + 1, X[:1] + 1, X[1:] + 1, X[:0], X + 1]
    outputs = ["yz", "z", "y", "zy", "y", "y", "y", "y"]
    expected = [
        {"x": x, **{name: {"y": -x, "z": 2 * x}[name] for name in names}}
        for x, names in zip(inputs, outputs, strict=True)
    ]
    assert status == 0
    np.testing.assert_equal(tensors_of(capture), expected)
    first = capture.calls[0]
    assert (Path(first.file).name, first.line, first.code) == ("infer.py", 5, 'session.run(None, {"x": x})')
    assert first.engine.providers == ("CPUExecutionProvider",) and first.engine.bytes == Path("m.onnx").stat().st_size


@pytest.mark.parametrize("ending", ["sys.exit(5)", "1 / 0", ""])
def test_output_and_status_are_those_of_the_unwatched_program(capfd, ending):
    write(f"""
        import os, warnings
        for _ in range(3):
            print(session.run(None, {{"x": x}}))
            warnings.warn("once")
        print(sys.argv, __name__, __file__, sys.path, sys.modules["__main__"].x.shape)
        {ending}
    """)
    command = [sys.executable, "infer.py", "--out", "a b", "--", "-m"]
    plain = subprocess.run(command).returncode, capfd.readouterr()
    assert (program.record(command, CAPTURE), capfd.readouterr()) == plain
    assert len(read_capture(CAPTURE).calls) == 3


def test_a_crash_keeps_the_calls_before_it():
    status, capture = watched("""
        import os
        session.run(None, {"x": x})
        os.kill(os.getpid(), 9)
    """)
    assert status == capture.exit.status == -signal.SIGKILL
    np.testing.assert_equal(tensors_of(capture), [{"x": X, "y": -X, "z": 2 * X}])


def test_ctrl_c_ends_only_the_program():
    status, capture = watched("""
        import os, signal
        session.run(None, {"x": x})
        os.kill(os.getppid(), signal.SIGINT)
        os.kill(os.getpid(), signal.SIGINT)
    """)
    assert status != 0 and capture.exit.interrupted and len(capture.calls) == 1


def test_a_call_that_raises_or_cannot_be_read_is_said():
    status, capture = watched("""
        import contextlib
        with contextlib.suppress(Exception):
            session.run(None, {"x": x.astype("float64")})
        session.run(None, {"x": x})
        with contextlib.suppress(Exception):
            session.run_with_iobinding(session.io_binding())
    """)
    raised, sound, unbound = capture.calls
    assert status == 0 and raised.failed and "double" in raised.problem
    assert sound.problem is None and unbound.problem


def test_each_session_has_its_own_limit():
    _, capture = watched(
        """
        for _ in range(50):
            session.run(None, {"x": x})
        ort.InferenceSession("m.onnx").run(None, {"x": x})
        """,
        calls=3,
    )
    assert len(capture.calls) == 4 and capture.limited == {capture.calls[0].engine.id}


def test_nothing_heavy_is_imported_before_the_program_does():
    status, capture = watched("import sys; assert not {'numpy', 'onnxruntime', 'trtlab'} & set(sys.modules)", start="")
    assert status == 0 and not capture.calls


def test_a_python_that_ignores_the_environment_is_watched_too():
    assert len(watched('session.run(None, {"x": x})', "-I")[1].calls) == 1


def test_pythons_that_a_shell_starts_share_the_capture_and_keep_their_sitecustomize(monkeypatch):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("mark = 1")
    monkeypatch.setenv("PYTHONPATH", "own")
    write('import sitecustomize; session.run(None, {"x": x * sitecustomize.mark})')
    assert program.record(["sh", "-c", '"$0" infer.py & "$0" -m infer; wait', sys.executable], CAPTURE) == 0
    assert len({call.engine.id for call in read_capture(CAPTURE).calls}) == 2


def test_the_copied_file_works_alone_and_overwrites_only_a_capture():
    write('session.run(None, {"x": x}); sys.exit(4)')
    shutil.copy(program.RECORDER, "copied.py")
    bare = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for words in (["infer.py"], ["--calls", "2", "-m", "infer"]):
        assert subprocess.run([sys.executable, "copied.py", *words], env=bare).returncode == 4
        assert is_capture("trtlab.capture") and len(read_capture(Path("trtlab.capture")).calls) == 1
    done = subprocess.run([sys.executable, "copied.py", "--out", "m.onnx", "infer.py"], capture_output=True, text=True)
    assert done.returncode == 2 and "is no capture" in done.stderr and not is_capture("m.onnx")


def test_a_program_that_does_not_exist():
    with pytest.raises(InputError, match="infer.py cannot be started.*-- python infer.py"):
        program.record(["infer.py"], CAPTURE)


def test_a_compiled_module_is_one_call_whatever_it_holds():
    """The package here is a stand-in for Torch-TensorRT, whose engines need a GPU."""
    Path("torch_tensorrt/dynamo").mkdir(parents=True)
    Path("torch_tensorrt/__init__.py").write_text("from .dynamo import runtime\n__version__ = '0'")
    Path("torch_tensorrt/dynamo/runtime.py").write_text(
        "import torch\nclass TorchTensorRTModule(torch.nn.Module):\n  def forward(self, x): return x * 2"
    )
    text = """
        import torch, torch_tensorrt
        module = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Tanh(), torch.nn.ReLU()))
        x = torch.arange(6.0).reshape(3, 2).T
        module(x)
        setattr(module, "0", torch_tensorrt.runtime.TorchTensorRTModule())
        for _ in range(3):
            module(x)
        torch.export.export(module, (x,))
        torch.jit.trace(torch.nn.Tanh(), x)(x)
        module.forward(x)
    """
    status, capture = watched(text, start="", calls=1)
    whole, part = capture.calls
    x = np.arange(6.0, dtype="float32").reshape(3, 2).T
    assert status == 0 and whole.code == "module(x)" and "as a whole" in part.problem
    np.testing.assert_equal([capture.array(tensor) for tensor in whole.tensors], [x, 2 * x])
