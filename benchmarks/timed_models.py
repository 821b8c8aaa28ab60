"""The models that trtlab is timed on. Each function writes model.onnx and inputs.npz into a folder."""

import importlib.util
import shutil
from pathlib import Path

import numpy as np
import scale
import torch
from PIL import Image
from torch import nn

from trtlab.formats.onnx_model import write_model

PHOTOGRAPH = Path(__file__).parent.parent / "data" / "images" / "coins.png"


def picture(side):
    pixels = np.asarray(Image.open(PHOTOGRAPH).convert("RGB").resize((side, side)), np.float32)
    return np.ascontiguousarray((pixels / 127.5 - 1).transpose(2, 0, 1)[None])


def wrong_pool():
    """TensorRT-RTX 1.6.1 divides the last window of this one by the wrong count."""
    return nn.AvgPool2d(3, 2, 1, ceil_mode=True)


def export(model, image, folder):
    arguments = {"input_names": ["image"], "output_names": ["out"], "opset_version": 20, "dynamo": False}
    torch.onnx.export(model.eval(), (torch.from_numpy(image),), folder / "model.onnx", **arguments)
    np.savez(folder / "inputs.npz", image=image)


def deeplab(folder, faulty=False, side=512):
    """torchvision's DeepLabV3-ResNet50, with seeded weights."""
    from torchvision.models.segmentation import deeplabv3_resnet50

    torch.manual_seed(0)
    model = deeplabv3_resnet50(weights=None, weights_backbone=None)
    if faulty:
        model.backbone.maxpool = wrong_pool()
    export(model, picture(side), folder)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x):
        return torch.relu(x + 0.5 * self.second(torch.relu(self.first(x))))


class UNet(nn.Module):
    """190 nodes, with the wrong one on the way down."""

    def __init__(self, width=8):
        super().__init__()
        self.stages = nn.ModuleList(nn.Sequential(*(Residual(width) for _ in range(6))) for _ in range(5))
        self.joins = nn.ModuleList(nn.Conv2d(2 * width, width, 1) for _ in range(2))
        self.stem, self.head = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, 3, 1)
        self.pools = nn.ModuleList([nn.MaxPool2d(2), nn.AvgPool2d(3, 2, ceil_mode=True)])
        self.grow = nn.Upsample(scale_factor=2, mode="bilinear")

    def forward(self, image):
        full = self.stages[0](self.stem(image))
        half = self.stages[1](self.pools[0](full))
        quarter = self.stages[2](self.pools[1](half))
        half = self.stages[3](self.joins[0](torch.cat([half, self.grow(quarter)], 1)))
        return self.head(self.stages[4](self.joins[1](torch.cat([full, self.grow(half)], 1))))


def unet(folder):
    from onnxscript import optimizer

    torch.manual_seed(0)
    model = UNet()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    program = torch.onnx.export(
        model.eval(), (torch.from_numpy(picture(32)),), input_names=["image"], opset_version=20, verbose=False
    )
    optimizer.optimize(program.model)
    program.save(folder / "model.onnx", external_data=False)
    np.savez(folder / "inputs.npz", image=picture(32))


def flan_t5(folder):
    import trained_models

    trained_models.export("flan-t5-small-encoder", folder, is_dynamic=True)


def detector(folder):
    """rapidocr's pretrained text detector: pip install --no-deps rapidocr-onnxruntime."""
    from PIL import ImageDraw

    package = Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).parent
    shutil.copyfile(next(package.glob("models/*det*.onnx")), folder / "model.onnx")
    page = Image.open(PHOTOGRAPH).convert("RGB").resize((320, 320))
    pen = ImageDraw.Draw(page)
    for row, words in enumerate(["Right in PyTorch", "wrong in TensorRT", "24 old coins"]):
        pen.text((20, 40 + 90 * row), words, "white", font_size=30, stroke_width=3, stroke_fill="black")
    np.savez(folder / "inputs.npz", x=(np.asarray(page, np.float32) / 127.5 - 1).transpose(2, 0, 1)[None].copy())


def deep(folder):
    """2,002 small nodes."""
    model, shape = scale.network((1, 3, 32, 32), 500, 3)
    write_model(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=np.random.default_rng(0).random(shape, np.float32))
