"""Seven trained models, each with a small real input. Needs timm, transformers and scikit-image, and no GPU.

    python benchmarks/trained_models.py FOLDER [NAME...] [--dynamic]

Writes FOLDER/NAME/model.onnx and inputs.npz for `trtlab run`. The weights come from Hugging Face.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers
from real_models import photograph

TEXT = "Translate to German: The train to the coast leaves at seven, so we should have breakfast early."


class Named(torch.nn.Module):
    """A model of `transformers` that gives the chosen outputs as a dict."""

    def __init__(self, model, input_name, *output_names):
        super().__init__()
        self.model = model
        self.input_name = input_name
        self.output_names = output_names

    def forward(self, tensor):
        outputs = self.model(**{self.input_name: tensor})
        return {name: outputs[name] for name in self.output_names}


class Unpadded(Named):
    """Without a mask, GPT-2 looks for packed sequences with an operator that the exporter lacks."""

    def forward(self, tensor):
        outputs = self.model(input_ids=tensor, attention_mask=torch.ones_like(tensor))
        return {name: outputs[name] for name in self.output_names}


class Classifier(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        return {"logits": self.model(image)}


def resnet18():
    import timm

    return Classifier(timm.create_model("resnet18.a1_in1k", pretrained=True)), {"image": photograph()}


def dinov2():
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return Named(model, "pixel_values", "last_hidden_state", "pooler_output"), {"image": photograph()}


def detr():
    from skimage import data, transform

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", use_kernels=False)
    pixels = transform.resize(data.stereo_motorcycle()[0], (256, 384))
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    image = pixels.transpose(2, 0, 1)[None].astype(np.float32)
    return Named(model, "pixel_values", "logits", "pred_boxes"), {"image": image}


def whisper():
    """The input is five seconds of a made voice: a gliding pitch with its overtones, in syllables."""
    time = np.arange(5 * 16000) / 16000
    phase = 2 * np.pi * np.cumsum(140 + 30 * np.sin(2 * time)) / 16000
    voice = sum(np.sin(overtone * phase) / overtone for overtone in range(1, 20))
    sound = 0.1 * voice * np.sin(9 * time) ** 2 + np.random.default_rng(0).normal(0, 0.002, len(time))
    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    features = extractor(sound, sampling_rate=16000, return_tensors="np").input_features
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return Named(model, "input_features", "last_hidden_state"), {"features": features.astype(np.float32)}


def flan_t5():
    ids = transformers.AutoTokenizer.from_pretrained("google/flan-t5-small")(TEXT, return_tensors="np").input_ids
    model = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small")
    return Named(model, "input_ids", "last_hidden_state"), {"input_ids": ids}


def gpt2():
    ids = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")(TEXT, return_tensors="np").input_ids
    model = transformers.GPT2Model.from_pretrained("openai-community/gpt2", use_cache=False)
    return Unpadded(model, "input_ids", "last_hidden_state"), {"input_ids": ids}


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="np").input_ids
    return Named(transformers.AutoModel.from_pretrained(name), "input_ids", "last_hidden_state"), {"input_ids": ids}


MODELS = {
    "resnet18": resnet18,
    "dinov2-small": dinov2,
    "detr-resnet50": detr,
    "whisper-tiny-encoder": whisper,
    "flan-t5-small-encoder": flan_t5,
    "gpt2": gpt2,
    "minilm": minilm,
}


def export(name, folder, is_dynamic):
    model, inputs = MODELS[name]()
    model = model.float().eval()
    tensors = tuple(torch.tensor(array) for array in inputs.values())
    with torch.no_grad():
        outputs = list(model(*tensors))
    folder.mkdir(parents=True, exist_ok=True)
    names = {"input_names": list(inputs), "output_names": outputs}
    if is_dynamic:
        names["dynamic_axes"] = {key: {0: "batch"} for key in [*inputs, *outputs]}
    torch.onnx.export(model, tensors, folder / "model.onnx", opset_version=17, dynamo=False, **names)
    np.savez(folder / "inputs.npz", **inputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--dynamic", action="store_true", help="leave the batch open")
    options = parser.parse_args()
    for name in options.models:
        export(name, options.folder / name, options.dynamic)
        print(options.folder / name)


if __name__ == "__main__":
    main()
