"""python with_bindings.py PLAN FRAMES.npy right|bgr. TensorRT 8's binding API, with memory from the driver."""

import ctypes
import sys
from pathlib import Path

import numpy as np
import tensorrt as trt

plan, frames, how = sys.argv[1:]
cuda = ctypes.CDLL("libcuda.so.1")
cuda_context, stream, x, y = (ctypes.c_void_p() for _ in range(4))
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(cuda_context), 0)
cuda.cuCtxSetCurrent(cuda_context)
cuda.cuStreamCreate(ctypes.byref(stream), 0)
runtime = trt.Runtime(trt.Logger())
engine = runtime.deserialize_cuda_engine(Path(plan).read_bytes())
context = engine.create_execution_context()
frames = np.load(frames)
result, size = np.empty_like(frames[0]), ctypes.c_size_t(frames[0].nbytes)
cuda.cuMemAlloc_v2(ctypes.byref(x), size)
cuda.cuMemAlloc_v2(ctypes.byref(y), size)

for frame in frames:
    frame = np.ascontiguousarray(frame[:, ::-1] if how == "bgr" else frame)
    cuda.cuMemcpyHtoDAsync_v2(x, ctypes.c_void_p(frame.ctypes.data), size, stream)
    context.execute_async_v2(bindings=[x.value, y.value], stream_handle=stream.value)
    cuda.cuMemcpyDtoHAsync_v2(ctypes.c_void_p(result.ctypes.data), y, size, stream)
    cuda.cuStreamSynchronize(stream)
    print(f"{result.sum():.2f}")
