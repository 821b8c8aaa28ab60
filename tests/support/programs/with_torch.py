"""python with_torch.py PLAN FRAMES.npy right|bgr|execute_v2|other-stream|graph. PyTorch owns the memory."""

import sys
from pathlib import Path

import numpy as np
import tensorrt_rtx as trt
import torch

plan, frames, how = sys.argv[1:]
runtime = trt.Runtime(trt.Logger())
engine = runtime.deserialize_cuda_engine(Path(plan).read_bytes())
context = engine.create_execution_context()
stream, other = torch.cuda.Stream(), torch.cuda.Stream()
x, y = (torch.zeros(tuple(engine.get_tensor_shape(name)), device="cuda") for name in "xy")
context.set_tensor_address("x", x.data_ptr())
context.set_tensor_address("y", y.data_ptr())
frames = torch.from_numpy(np.load(frames)).cuda()
torch.cuda._sleep(1)  # loading a kernel would wait for the GPU
torch.cuda.synchronize()
context.execute_async_v3(stream.cuda_stream)  # warms up
stream.synchronize()

if how == "graph":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        context.execute_async_v3(stream.cuda_stream)

for frame in frames:
    with torch.cuda.stream(other if how == "other-stream" else stream):
        if how == "other-stream":
            torch.cuda._sleep(500_000_000)  # slow preprocessing, which the engine's stream does not wait for
        x.copy_(frame.flip(1) if how == "bgr" else frame)
        if how == "graph":
            graph.replay()
        elif how == "execute_v2":
            stream.synchronize()
            context.execute_v2([x.data_ptr(), y.data_ptr()])
        else:
            context.execute_async_v3(stream.cuda_stream)
    torch.cuda.synchronize()
    print(f"{y.sum().item():.2f}")
