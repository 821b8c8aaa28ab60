"""Builds model.onnx with TensorRT, runs it on inputs.npz and compares with expected.npz.

Exits 1 while the fault is there, 0 once it is gone, and 2 where it cannot run. Needs numpy, tensorrt (10 or
later) or tensorrt_rtx, and pycuda or a CUDA build of PyTorch.
"""

import importlib
import importlib.util
import json
import os
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
SETTINGS = json.loads((HERE / "settings.json").read_text())
RIGHT, FAULT, CANNOT_RUN = 0, 1, 2
TYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "uint16"}


class Gpu:
    def __init__(self) -> None:
        self.cuda: Any = None
        if importlib.util.find_spec("pycuda"):
            self.cuda = importlib.import_module("pycuda.driver")
            self.cuda.init()
            self.cuda.Device(0).retain_primary_context().push()
        else:
            self.torch = importlib.import_module("torch")
            self.torch.zeros(1, device="cuda")

    def upload(self, array: np.ndarray) -> tuple[Any, int]:
        data = np.frombuffer(array.tobytes() or b"0", np.uint8).copy()
        buffer = self.cuda.to_device(data) if self.cuda else self.torch.tensor(data, device="cuda")
        return buffer, int(buffer) if self.cuda else buffer.data_ptr()

    def download(self, buffer: Any, size: int) -> np.ndarray:
        (self.cuda.Context if self.cuda else self.torch.cuda).synchronize()
        return self.cuda.from_device(buffer, size, np.uint8) if self.cuda else buffer.cpu().numpy()[:size]


def build(trt: Any, logger: Any) -> Any:
    builder = trt.Builder(logger)
    strong = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if strong is None else 1 << int(strong))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(HERE / "model.onnx")):
        return None
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    if SETTINGS["workspace"]:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, SETTINGS["workspace"] << 20)
    if SETTINGS["optimization_level"] is not None:
        config.builder_optimization_level = SETTINGS["optimization_level"]
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, *SETTINGS["values"][tensor.name])
        if -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *SETTINGS["shapes"][tensor.name])
    config.add_optimization_profile(profile)
    return builder.build_serialized_network(network, config)


def infer(trt: Any, engine: Any, gpu: Gpu, expected: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    context, buffers, shapes, dtypes = engine.create_execution_context(), {}, {}, {}
    for name, array in np.load(HERE / "inputs.npz").items():
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        buffers[name], address = (array, array.ctypes.data) if on_host else gpu.upload(array)
        context.set_input_shape(name, array.shape)
        context.set_tensor_address(name, address)
    for name, want in expected.items():
        kind, shape = engine.get_tensor_dtype(name).name, tuple(context.get_tensor_shape(name))
        dtypes[name], shapes[name] = np.dtype(TYPES.get(kind, kind.lower())), want.shape if -1 in shape else shape
        size = context.get_max_output_size(name) if -1 in shape else int(np.prod(shape)) * dtypes[name].itemsize
        buffers[name], address = gpu.upload(np.full(size, 0xFF, np.uint8))
        context.set_tensor_address(name, address)
    if not context.execute_async_v3(0):
        return None
    outputs = {}
    for name, shape in shapes.items():
        data = (
            gpu.download(buffers[name], int(np.prod(shape)) * dtypes[name].itemsize).view(dtypes[name]).reshape(shape)
        )
        outputs[name] = (data.astype(np.uint32) << 16).view(np.float32) if data.dtype == np.uint16 else data
    return outputs


def check() -> int:
    trt = importlib.import_module(
        next(n for n in (SETTINGS["library"], "tensorrt", "tensorrt_rtx") if importlib.util.find_spec(n))
    )
    gpu, logger = Gpu(), trt.Logger(trt.Logger.WARNING)
    trt.init_libnvinfer_plugins(logger, "")
    print(trt.__name__, trt.__version__, flush=True)
    if (plan := build(trt, logger)) is None:
        print("FAULT: the model does not build")
        return FAULT
    runtime, expected = trt.Runtime(logger), dict(np.load(HERE / "expected.npz"))
    if (outputs := infer(trt, runtime.deserialize_cuda_engine(plan), gpu, expected)) is None:
        print("FAULT: the engine does not run")
        return FAULT
    for name, want in expected.items():
        got = outputs[name]
        if got.shape != want.shape:
            print(f"FAULT: {name} has the shape {got.shape}, not {want.shape}")
            return FAULT
        if (wrong := ~np.isclose(got, want, rtol=0, atol=SETTINGS["atol"], equal_nan=True)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            print(f"FAULT: {wrong.sum()} of {wrong.size} values of {name} are off by more than {SETTINGS['atol']}")
            print(f"At {at} TensorRT gives {got[at]:.6g}, and {want[at]:.6g} is right.")
            return FAULT
    print("TensorRT is right.")
    return RIGHT


def main() -> int:
    """Runs the check in a second process, so that a crash or a hang is reported too."""
    environment = {**os.environ, **({} if SETTINGS["tf32"] else {"NVIDIA_TF32_OVERRIDE": "0"})}
    try:
        status = subprocess.run(
            [sys.executable, __file__, "--check"], env=environment, timeout=SETTINGS["timeout"]
        ).returncode
    except subprocess.TimeoutExpired:
        print(f"FAULT: no answer in {SETTINGS['timeout']} s")
        return FAULT
    if status not in (RIGHT, FAULT, CANNOT_RUN):
        print(f"FAULT: the process died with status {status}")
        return FAULT
    return status


if __name__ == "__main__":
    if "--check" not in sys.argv:
        sys.exit(main())
    try:
        outcome = check()
    except Exception:
        traceback.print_exc()
        print("This machine cannot run the check; see the top of this file for what it needs.")
        outcome = CANNOT_RUN
    sys.stdout.flush()
    os._exit(outcome)  # pycuda aborts on an ordinary exit while its context is current
