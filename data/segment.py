"""A deployment with a common mistake, for `trtlab watch` to find: python segment.py unet.onnx images/coins.png"""

import sys

import numpy as np
import onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
pixels = np.asarray(Image.open(sys.argv[2]).convert("RGB"), np.float32) / 255
height, width, _ = pixels.shape
image = pixels.reshape(1, 3, height, width)  # the mistake: it takes a transpose to put the channels first
(logits,) = session.run(None, {"image": image})
print(f"Objects cover {logits.argmax(1).mean():.0%} of the picture.")
