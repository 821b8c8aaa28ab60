"""Trains the demo UNet and writes its weights and the demo images. Needs scikit-image; takes two minutes on a CPU.

The photographs come with scikit-image (credits in README.md). The labels are made by a watershed and by
thresholds, not by people. The demo images overlap the training data: they show faults, and measure nothing.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from skimage import data, filters, segmentation, transform
from unet import UNet

HERE = Path(__file__).parent
SIDE, CROP, STEPS = 128, 64, 900


def labelled_photographs() -> dict[str, tuple[np.ndarray, np.ndarray, tuple[int, int]]]:
    """For each: RGB from 0 to 1, the mask, and the corner of the crop that the demo shows."""
    coins = data.coins()
    markers = np.where(coins < 30, 1, np.where(coins > 150, 2, 0))
    coin_mask = ndimage.binary_opening(
        ndimage.binary_fill_holes(segmentation.watershed(filters.sobel(coins), markers) == 2), iterations=4
    )
    cell = transform.rescale(data.cell(), 0.4, anti_aliasing=True)
    sky = data.hubble_deep_field()[:400, :500] / 255
    halved = transform.rescale(coins, 0.5, anti_aliasing=True)
    return {
        "coins": (np.dstack([halved] * 3), transform.rescale(coin_mask.astype(float), 0.5) > 0.5, (12, 4)),
        "cell": (np.dstack([cell] * 3), filters.gaussian(cell, 1) > 0.45, (85, 90)),
        "galaxies": (sky, filters.gaussian(sky.mean(2), 1.5) > 0.3, (60, 320)),
    }


def main() -> None:
    torch.manual_seed(0)
    random, photographs = np.random.default_rng(0), labelled_photographs()

    def crop(name: str) -> tuple[np.ndarray, np.ndarray]:
        image, mask, _ = photographs[name]
        y, x = (random.integers(size - CROP) for size in mask.shape)
        return image[y : y + CROP, x : x + CROP].transpose(2, 0, 1), mask[y : y + CROP, x : x + CROP]

    model = UNet()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=STEPS)
    for _ in range(STEPS):
        images, masks = map(np.stack, zip(*map(crop, ["coins"] * 4 + ["cell", "galaxies"] * 2), strict=True))
        loss = torch.nn.functional.cross_entropy(
            model(torch.tensor(images).float())["logits"], torch.tensor(masks).long()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    torch.save(model.state_dict(), HERE / "unet.pt")
    for name, (image, mask, (y, x)) in photographs.items():
        image, mask = image[y : y + SIDE, x : x + SIDE], mask[y : y + SIDE, x : x + SIDE]
        Image.fromarray(np.rint(image * 255).astype(np.uint8)).save(HERE / "images" / f"{name}.png", optimize=True)
        found = model(torch.tensor(image).float().permute(2, 0, 1)[None])["logits"][0].argmax(0).numpy() == 1
        print(f"{name}: IoU {(found & mask).sum() / (found | mask).sum():.3f} against the computed labels")


if __name__ == "__main__":
    main()
