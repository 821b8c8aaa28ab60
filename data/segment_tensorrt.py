"""segment.py on a TensorRT-RTX engine, with the same mistake: python segment_tensorrt.py unet.onnx images/coins.png"""

import sys

import numpy as np
import tensorrt_rtx as trt
import torch
from PIL import Image

logger = trt.Logger()
builder = trt.Builder(logger)
network = builder.create_network()
parser = trt.OnnxParser(network, logger)
parser.parse_from_file(sys.argv[1])
plan = builder.build_serialized_network(network, builder.create_builder_config())
runtime = trt.Runtime(logger)
engine = runtime.deserialize_cuda_engine(plan)
context = engine.create_execution_context()

pixels = np.asarray(Image.open(sys.argv[2]).convert("RGB"), np.float32) / 255
height, width, _ = pixels.shape
image = torch.tensor(pixels.reshape(1, 3, height, width)).cuda()  # the mistake: it takes a transpose
logits = torch.empty(tuple(engine.get_tensor_shape(engine.get_tensor_name(1))), device="cuda")
context.execute_v2([image.data_ptr(), logits.data_ptr()])
print(f"Objects cover {logits.argmax(1).float().mean():.0%} of the picture.")
