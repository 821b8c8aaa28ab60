"""Random models and photographs, and preprocessing as users write it, with none of trtlab's code."""

import numpy as np
from graphs import dims, graph, normal, saved
from PIL import Image
from planted import NoGpu, compute, investigate

SIDE = 24
HEADS = {
    "mask": "y = Conv(b, w3)",
    "probabilities": "s = Conv(b, w3)  y = Sigmoid(s)",
    "classes": "g = GlobalAveragePool(b)  f = Flatten(g)  y = MatMul(f, w4)",
}
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def network(seed, batch=1, change=0.0):
    """Its head goes by the seed. `change` disturbs the weights of one layer."""
    random, head = np.random.default_rng(seed), list(HEADS)[seed % len(HEADS)]
    first, second = (str(random.choice(["Relu", "Tanh", "LeakyRelu", "HardSwish"])) for _ in range(2))
    weights = {
        "w1": normal(12, 3, 3, 3, seed=seed, scale=0.25),
        "b1": normal(12, seed=seed + 1, scale=0.3),
        "w2": normal(24, 12, 3, 3, seed=seed + 2, scale=0.15),
        "w4" if head == "classes" else "w3": normal(*((24, 60) if head == "classes" else (5, 24, 1, 1)), scale=0.3),
    }
    name = str(random.choice(list(weights)))
    weights[name] = weights[name] * (1 + normal(*weights[name].shape, seed=seed + 9, scale=change))
    declared = ", ".join(f"float[{dims(array.shape)}] {name}" for name, array in weights.items())
    shape = (batch, 60) if head == "classes" else (batch, 5, SIDE // 2, SIDE // 2)
    return graph(
        f"""(float[{batch},3,{SIDE},{SIDE}] x, {declared}) => (float[{dims(shape)}] y) {{
            c = Conv<pads=[1,1,1,1]>(x, w1, b1)  a = {first}(c)
            d = Conv<pads=[1,1,1,1], strides=[2,2]>(a, w2)  b = {second}(d)  {HEADS[head]} }}""",
        **weights,
    )


def photograph(seed, size=(80, 60)):
    """Patches of colour at several scales, with grain."""
    random = np.random.default_rng(seed)
    layers = [
        np.asarray(Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8)).resize(size)) * weight
        for cells, weight in ((3, 0.9), (9, 0.5), (40, 0.3))
    ]
    return Image.fromarray(np.clip(sum(layers) - 90, 0, 255).astype(np.uint8))


def stretched(image, method=Image.Resampling.BILINEAR):
    return image.resize((SIDE, SIDE), method)


def letterboxed(image, method=Image.Resampling.BILINEAR, colour=(114, 114, 114), centred=True):
    scale = SIDE / max(image.size)
    inner = image.resize([round(side * scale) for side in image.size], method)
    canvas = Image.new("RGB", (SIDE, SIDE), colour)
    canvas.paste(inner, [(SIDE - side) // 2 * centred for side in inner.size])
    return canvas


def cropped(image, method=Image.Resampling.BILINEAR, shorter=SIDE):
    inner = image.resize([int(side * shorter / min(image.size)) for side in image.size], method)
    left, top = (round((side - SIDE) / 2) for side in inner.size)
    return inner.crop((left, top, left + SIDE, top + SIDE))


def tensor(image, mean=IMAGENET[0], std=IMAGENET[1]):
    pixels = (np.asarray(image, np.float32) / 255 - np.float32(mean)) / np.float32(std)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


class Scene:
    """One model and one photograph, both saved in `folder`."""

    def __init__(self, seed, folder, size=(80, 60)):
        self.model, self.image, self.photo = network(seed), photograph(seed, size), folder / "photo.png"
        self.path = saved(self.model, folder)
        self.image.save(self.photo)

    def outputs(self, x):
        return compute(self.model, [], {"x": np.ascontiguousarray(x)}, True)

    def examine(self, inputs, fed, **settings):
        """`fed` is what the deployment gave the network."""
        return investigate(self.path, inputs, NoGpu(), **{"observed": self.outputs(fed), **settings})
