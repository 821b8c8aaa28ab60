"""Holds the code that loads and runs engines against TensorRT's own runtime bindings, which need no GPU to import."""

import ast
import importlib.util
import inspect
import subprocess
import sys
import textwrap

import pytest

from trtlab.targets.tensorrt import agent

CLASSES = {"engine": "ICudaEngine", "context": "IExecutionContext", "runtime": "Runtime"}


def names_in(code):
    """`self._engine.get_tensor_name` gives ICudaEngine.get_tensor_name, and `trt.Runtime` gives Runtime."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code)))):
        if isinstance(node, ast.Attribute):
            owner, *path = ast.unparse(node).removeprefix("self._").split(".")
            if path and all(map(str.isidentifier, path)):
                if owner == "trt":
                    yield ".".join(path)
                elif owner in CLASSES:
                    yield ".".join([CLASSES[owner], *path])


def exists(trt, name):
    found = trt
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is not None


def check_names(trt):
    code = (agent._NamedTensors, agent._Execution, agent.Library.load, agent.output_allocator)
    names = {name for part in code for name in names_in(part)} | {f"DataType.{kind}" for kind in agent._DTYPES}
    # A renamed variable would otherwise take its class out of the check unnoticed.
    assert {name.split(".")[0] for name in names if "." in name} >= {*CLASSES.values(), "TensorIOMode"}
    missing = {name for name in names if not exists(trt, name)}
    assert not missing, f"TensorRT {trt.__version__} lacks {sorted(missing)}"


def check_allocator(trt):
    allocator = agent.output_allocator(trt, lambda name, size: {"a": 1000, "b": 2000}[name] + size)
    assert isinstance(allocator, trt.IOutputAllocator)
    assert allocator.reallocate_output("a", 0, 3, 256) == 1003
    assert allocator.reallocate_output_async("b", 0, 2, 256, 0) == 2002
    allocator.notify_shape("a", trt.Dims([3, 0]))
    allocator.notify_shape("b", trt.Dims([]))
    assert allocator.shapes == {"a": (3, 0), "b": ()}


@pytest.mark.skipif(not importlib.util.find_spec("tensorrt_lean"), reason="needs tensorrt-lean")
@pytest.mark.parametrize("check", ["check_names", "check_allocator"])
def test_the_runner_fits_the_lean_runtime(check):
    # Other tests load tensorrt_rtx into this process, and the two libraries export the same symbols.
    done = subprocess.run([sys.executable, __file__, check], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]](importlib.import_module("tensorrt_lean"))
