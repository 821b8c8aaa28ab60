"""Small models of the kinds that are most often reported, with seeded weights."""

import numpy as np
import torch
from torch import nn

# What two unpadded 5x5 convolutions take off each side.
MARGIN = 4


def seeded(model: nn.Module) -> nn.Module:
    """NumPy's generator gives the same weights in every PyTorch release, so recorded outputs stay valid."""
    random = np.random.default_rng(0)
    for weight in model.parameters():
        spread = (2 / weight[0].numel()) ** 0.5 if weight.ndim > 1 else 0.1
        weight.data = torch.tensor(random.normal(0, spread, weight.shape), dtype=torch.float32)
    return model.eval()


def strided_conv(stride: int = 2) -> nn.Module:
    return seeded(nn.Conv2d(64, 4, 3, stride=stride, padding=1))


def conv3d() -> nn.Module:
    layers = [
        nn.Conv3d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv3d(8, 8, 3, 2, 1),
        nn.ReLU(),
        nn.ConvTranspose3d(8, 3, 2, 2),
    ]
    return seeded(nn.Sequential(*layers))


class Keypoints(nn.Module):
    """Takes int32 pixels, channels last and of any size, and gives x, y and score of the best points."""

    def __init__(self, points: int = 60) -> None:
        super().__init__()
        self.points = points
        self.heat = nn.Sequential(nn.Conv2d(3, 16, 5), nn.ReLU(), nn.Conv2d(16, 1, 5), nn.Sigmoid())

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        heat = self.heat(image.permute(0, 3, 1, 2).float() / 255 - 0.5)
        scores, places = heat.flatten(1).topk(self.points)
        rows = places // heat.shape[3]
        columns = places - rows * heat.shape[3]
        return {"keypoints": torch.stack([columns.float() + MARGIN, rows.float() + MARGIN, scores], -1)}


def keypoints() -> nn.Module:
    return seeded(Keypoints())


class Warp(nn.Module):
    def __init__(self, mode: str, padding: str) -> None:
        super().__init__()
        self.mode, self.padding = mode, padding

    def forward(self, image: torch.Tensor, grid: torch.Tensor) -> torch.Tensor:
        return nn.functional.grid_sample(image, grid * 2.4 - 1.2, self.mode, self.padding, align_corners=False)


def warp(mode: str = "bilinear", padding: str = "zeros") -> nn.Module:
    return Warp(mode, padding).eval()


class EdgeAttention(nn.Module):
    """Scores each of a graph's 100 edges against the one of 24 nodes that it points to, in 8 heads."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(128, 128), nn.Linear(128, 128)

    def forward(self, nodes: torch.Tensor, edges: torch.Tensor, target: torch.Tensor) -> dict[str, torch.Tensor]:
        queries = self.query(nodes.index_select(0, target)).view(-1, 8, 16)
        return {"scores": (queries * self.key(edges).view(-1, 8, 16)).sum(-1)}


def edge_attention() -> nn.Module:
    return seeded(EdgeAttention())


class Block(nn.Module):
    """Attention and a feed-forward layer, each after a norm that is written out as in T5 and LLaMA."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.feed_norm = RootMeanSquareNorm(), RootMeanSquareNorm()
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 2 * width, bias=False), nn.Linear(2 * width, width, bias=False)

    def forward(self, stream: torch.Tensor) -> torch.Tensor:
        queries, keys, values = self.qkv(self.attention_norm(stream)).chunk(3, -1)
        weights = (queries @ keys.mT / keys.shape[-1] ** 0.5).softmax(-1)
        stream = stream + self.out(weights @ values)
        return stream + self.down(self.up(self.feed_norm(stream)).relu())


class RootMeanSquareNorm(nn.Module):
    def forward(self, stream: torch.Tensor) -> torch.Tensor:
        return stream * torch.rsqrt(stream.pow(2).mean(-1, keepdim=True) + 1e-6)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks, self.norm = nn.Sequential(*(Block(32) for _ in range(6))), RootMeanSquareNorm()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.norm(self.blocks(tokens))


def growing_encoder(growth: float = 8.0) -> nn.Module:
    """Each block adds `growth` times as much to the residual stream as the one before."""
    model = seeded(Encoder())
    for index, block in enumerate(model.blocks):
        block.down.weight.data *= growth**index
    return model
