"""Runs trtlab on well-known models. Needs timm, transformers and scikit-image.

    python benchmarks/real_models.py resnet50 dinov2 minilm [--seeded] [--weights FILE] [--precisions fp32 fp16]
        [--via COMMAND] [--trtexec=FLAGS]

The weights come from Hugging Face, or from --weights (safetensors), or with --seeded are random.
"""

import argparse
import os
import time

import numpy as np
import torch

import trtlab

NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "dinov2": "facebook/dinov2-small",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}


def photograph():
    """Chelsea the cat, CC0 by Stefan van der Walt, as ImageNet models take her."""
    from skimage import data, transform

    pixels = (transform.resize(data.chelsea()[:, 75:375], (224, 224)) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def resnet(name, options):
    import timm

    seeded = options.seeded and not options.weights
    model = timm.create_model(
        NAMES[name], pretrained=not (seeded or options.weights), checkpoint_path=options.weights, zero_init_last=False
    )
    if seeded:  # real statistics, or the activations would grow without bound
        for norm in [part for part in model.modules() if isinstance(part, torch.nn.BatchNorm2d)]:
            norm.momentum = 1.0
            norm.weight.data *= 0.5
        image = torch.tensor(photograph())
        model.train()(torch.cat([image, image.flip(2), image.flip(3), image.flip(1)]))
    return model, photograph()


def transformer(name, options):
    import transformers

    size = {"hidden_size": 384}
    if not options.seeded:
        model = transformers.AutoModel.from_pretrained(NAMES[name])
    elif name == "dinov2":
        model = transformers.Dinov2Model(transformers.Dinov2Config(**size, num_attention_heads=6, image_size=518))
    else:
        model = transformers.BertModel(transformers.BertConfig(**size, num_hidden_layers=6, intermediate_size=1536))
    if name == "dinov2":
        return model, {"pixel_values": photograph()}
    # "This is an example sentence" and "Hello world", padded.
    ids = np.array([[101, 2023, 2003, 2019, 2742, 6251, 102, 0], [101, 7592, 2088, 102, 0, 0, 0, 0]])
    return model, {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=NAMES)
    parser.add_argument("--precisions", nargs="+", default=["fp32", "fp16", "bf16"])
    parser.add_argument("--seeded", action="store_true")
    parser.add_argument("--weights")
    parser.add_argument("--via")
    parser.add_argument("--trtexec")
    options = parser.parse_args()
    os.environ["TRTLAB_QUIET"] = "1"
    for name in options.models:
        torch.manual_seed(0)
        model, inputs = (resnet if name.startswith("resnet") else transformer)(name, options)
        for precision in options.precisions:
            started = time.monotonic()
            settings = {"precision": precision, "via": options.via, "trtexec": options.trtexec}
            result = trtlab.investigate(model.eval(), inputs, **settings)
            links = [
                f"{link.backend} {link.state} {max(link.ratios):.2f} ({max(link.errors):.1e})"
                for link in result.links
                if link.ratios
            ]
            cause = result.cause and f"{result.cause.id}, {result.cause.proof}"
            print(
                f"{name} {precision}: {result.verdict} ({cause}) in {time.monotonic() - started:.0f} s;",
                "; ".join(links),
            )
            if result.verdict not in ("match", "rounding") or result.caveats:
                print("   ", result.summary, result.cause and result.cause.summary, result.culprits[:1], result.caveats)


if __name__ == "__main__":
    main()
