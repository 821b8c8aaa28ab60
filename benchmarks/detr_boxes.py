"""Shows the boxes that feeding BGR changes in a pretrained DETR. Needs transformers, timm and scikit-image, and no GPU.

    python benchmarks/detr_boxes.py [--out DIR] [--photograph stereo_motorcycle]

The deployment is PyTorch, fed the photograph's channels in OpenCV's order. The weights come from Hugging Face.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data
from transformers import DetrForObjectDetection, DetrImageProcessor

import trtlab

NAME, WIDTH, THRESHOLD = "facebook/detr-resnet-50", 512, 0.7
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Detector(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.detr = DetrForObjectDetection.from_pretrained(NAME, use_kernels=False)

    def forward(self, image):
        found = self.detr(pixel_values=image)
        return {"logits": found.logits, "pred_boxes": found.pred_boxes}


def prepared(pixels):
    return torch.tensor(((pixels / 255 - MEAN) / STD).transpose(2, 0, 1)[None], dtype=torch.float32)


def their_boxes(outputs, names):
    """As the model's own library decodes them."""
    found = DetrImageProcessor().post_process_object_detection(argparse.Namespace(**outputs), THRESHOLD)[0]
    return sorted(f"{names[int(k)]} {score:.3f}" for k, score in zip(found["labels"], found["scores"], strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", help="a folder for the page")
    parser.add_argument("--photograph", default="stereo_motorcycle", help="one of skimage.data")
    options = parser.parse_args()
    loaded = getattr(data, options.photograph)()
    photograph = Image.fromarray(loaded[0] if isinstance(loaded, tuple) else loaded)
    photograph = photograph.resize((WIDTH, round(WIDTH * photograph.height / photograph.width)))
    model, pixels = Detector().eval(), np.asarray(photograph)
    names = model.detr.config.id2label
    with torch.no_grad():
        right, slipped = model(prepared(pixels)), model(prepared(pixels[..., ::-1]))
    print("transformers, RGB:", *their_boxes(right, names), sep="\n  ")
    print("transformers, BGR:", *their_boxes(slipped, names), sep="\n  ")
    with tempfile.TemporaryDirectory() as folder:
        photograph.save(path := Path(folder, f"{options.photograph}.png"))
        started, settings = time.perf_counter(), {"image_mean": MEAN, "image_std": STD, "class_names": names}
        result = trtlab.investigate(model, path, observed=slipped, threshold=THRESHOLD, out=options.out, **settings)
    print(f"{result.verdict}, {result.cause and result.cause.id}, in {time.perf_counter() - started:.0f} s")
    print(result.summary)
    for box in result.link("observed").effects[0].boxes:
        print(f"  {box.kind:10} {names[box.label]:14} {box.score or 0:.3f} to {box.new_score or 0:.3f}")


if __name__ == "__main__":
    main()
