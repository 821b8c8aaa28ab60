"""python with_torch_tensorrt.py FRAMES.npy right|bgr. `build` gives the source of the module that it compiles."""

import sys

import numpy as np
import torch


def build():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.Tanh()).eval()


if __name__ == "__main__":
    import torch_tensorrt

    frames, how = torch.from_numpy(np.load(sys.argv[1])).cuda(), sys.argv[2]
    compiled = torch_tensorrt.compile(build().cuda(), ir="dynamo", inputs=[frames[0]], min_block_size=1)
    for frame in frames:
        print(f"{compiled(frame.flip(1) if how == 'bgr' else frame).sum().item():.2f}")
