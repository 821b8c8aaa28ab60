"""A small UNet that marks bright objects on a darker ground. `train_unet.py` makes its weights."""

from pathlib import Path

import torch
from torch import nn


def block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.Conv2d(outputs, outputs, 3, padding=1), nn.ReLU()
    )


class UNet(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.down1, self.down2, self.bottom = block(3, width), block(width, 2 * width), block(2 * width, 2 * width)
        self.norm = nn.GroupNorm(1, 2 * width)
        self.up2, self.up1 = block(4 * width, 2 * width), block(3 * width, width)
        self.pool, self.grow = nn.MaxPool2d(2), nn.Upsample(scale_factor=2, mode="bilinear")
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        full = self.down1(image)
        half = self.down2(self.pool(full))
        quarter = self.norm(self.bottom(self.pool(half)))
        half = self.up2(torch.cat([half, self.grow(quarter)], 1))
        return {"logits": self.head(self.up1(torch.cat([full, self.grow(half)], 1)))}


def build() -> nn.Module:
    model = UNet()
    model.load_state_dict(torch.load(Path(__file__).with_name("unet.pt"), weights_only=True))
    return model.eval()
