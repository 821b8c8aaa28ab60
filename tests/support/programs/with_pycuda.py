"""python with_pycuda.py PLAN FRAMES.npy right|bgr. As in NVIDIA's samples, with named tensors."""

import sys
from pathlib import Path

import numpy as np
import pycuda.autoinit  # noqa: F401
import pycuda.driver as cuda
import tensorrt_rtx as trt

plan, frames, how = sys.argv[1:]
runtime = trt.Runtime(trt.Logger())
engine = runtime.deserialize_cuda_engine(Path(plan).read_bytes())
context = engine.create_execution_context()
stream = cuda.Stream()
host = {name: cuda.pagelocked_empty(tuple(engine.get_tensor_shape(name)), np.float32) for name in "xy"}
device = {name: cuda.mem_alloc(host[name].nbytes) for name in "xy"}
for name in "xy":
    context.set_tensor_address(name, int(device[name]))

for frame in np.load(frames):
    host["x"][...] = frame[:, ::-1] if how == "bgr" else frame
    cuda.memcpy_htod_async(device["x"], host["x"], stream)
    context.execute_async_v3(stream.handle)
    cuda.memcpy_dtoh_async(host["y"], device["y"], stream)
    stream.synchronize()
    print(f"{host['y'].sum():.2f}")
