"""Random models that end in a choice or in rows of mixed scale, each with a copy in PyTorch and ways to spoil it.

The copy computes in the real number format and makes its own choices, sharing no code with trtlab's emulation.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from graphs import dims, graph, normal
from scipy.ndimage import maximum_filter
from torch_graphs import in_pytorch

COUNT, CLASSES, K, SIDE = 144, 6, 12, 12
TRUNK = """h = MatMul(x, w1)  t = Tanh(h)  logits = MatMul(t, w2)  p = Sigmoid(logits)
    shifts = MatMul(t, w3)  boxes = Add(anchors, shifts)"""
CONSTANTS = {
    "k": [K], "one": [1], "zero": [0], "front": [0, 1], "flat": [-1], "two": np.int64(2), "side": np.int64(SIDE),
    "most": np.int64(40), "iou": np.float32(0.5), "least": np.float32(0.75), "nothing": np.float32(0),
    "square": [1, 1, SIDE, SIDE], "classes": np.int64(CLASSES),
}  # fmt: skip
BEST = "best = ReduceMax<keepdims=0>(p, one)"
LABEL = "label = ArgMax<axis=1, keepdims=0>(p)"
NMS = "b = Unsqueeze({}, zero)  s = Unsqueeze({}, front)  n = NonMaxSuppression(b, s, most, iou, least)"


@dataclass(frozen=True)
class Head:
    outputs: str
    text: str
    # From the PyTorch copy's logits, scores and boxes, and a shuffle that decides between equal scores.
    compute: Callable
    # Each takes healthy outputs with the exact scores and boxes, and gives wrong outputs.
    faults: dict[str, Callable]


def ranking(scores, shuffle):
    order = shuffle(scores.shape[-1])
    return order[np.argsort(-scores[..., order], -1, kind="stable")]


def suppress(boxes, scores, shuffle):
    kept = []
    for index in ranking(scores, shuffle):
        sides = np.minimum(boxes[kept, 2:], boxes[index, 2:]) - np.maximum(boxes[kept, :2], boxes[index, :2])
        shared, areas = sides.clip(0).prod(1), (boxes[:, 2:] - boxes[:, :2]).prod(1)
        overlaps = shared / (areas[kept] + areas[index] - shared)
        if scores[index] > CONSTANTS["least"] and len(kept) < CONSTANTS["most"] and not (overlaps > 0.5).any():
            kept.append(index)
    return np.array(kept)


def detections(index, p, boxes):
    return {"y": boxes[index], "score": p.max(1)[index], "label_of": p.argmax(1)[index]}


def keypoints(logits, p, boxes, shuffle):
    index = ranking(p[:, 0], shuffle)[:K]
    return {"y": np.stack([index // SIDE, index % SIDE, p[index, 0]], 1).astype(np.float32)}


def peaks(logits, p, boxes, shuffle):
    heat = p[:, 0].reshape(SIDE, SIDE)
    return keypoints(logits, (heat * (heat == maximum_filter(heat, 3))).reshape(-1, 1), boxes, shuffle)


def two_rounds(logits, p, boxes, shuffle):
    first = ranking(p.max(1), shuffle)[:K]
    second = ranking(p[first].reshape(-1), shuffle)[:K]
    return {"y": boxes[first[second // CLASSES]], "score": p[first].flat[second], "label_of": second % CLASSES}


def best_kept(logits, p, boxes, shuffle):
    return detections(suppress(boxes, p.max(1), shuffle)[:K], p, boxes)


def filtered(logits, p, boxes, shuffle):
    first = ranking(p.max(1), shuffle)[: COUNT // 2]
    return detections(first[suppress(boxes[first], p.max(1)[first], shuffle)], p, boxes)


def per_class(logits, p, boxes, shuffle):
    return {"y": np.array([[0, c, box] for c in range(CLASSES) for box in suppress(boxes, p[:, c], shuffle)])}


def rows(change):
    """The same change to the rows of every output."""
    return lambda y, p, boxes: {name: change(array) for name, array in y.items()}


def put(name, where, value):
    def fault(y, p, boxes):
        changed = y[name].copy()
        changed[where] = value(changed, p, boxes)
        return {**y, name: changed}

    return fault


def worst_for_last(y, p, boxes):
    worst = detections(p.max(1).argmin(keepdims=True), p, boxes)
    return {name: np.concatenate([array[:-1], worst[name]]) for name, array in y.items()}


REPEATED = rows(lambda a: np.concatenate([a[:1], a[:1], a[2:]]))
LIST_FAULTS = {"repeated": REPEATED, "reversed": rows(lambda a: a[::-1])}
BOX_FAULTS = LIST_FAULTS | {
    "moved": put("y", 1, lambda y, p, boxes: y[1] + 25),
    "another's box": put("y", [0, -1], lambda y, p, boxes: y[[-1, 0]]),
    "worst for last": worst_for_last,
}
GATHERED = "y = Gather(boxes, i)  score = Gather(best, i)  label_of = Gather(label, i)"
DETECTIONS = "float[?,4] y, float[?] score, int64[?] label_of"
POINTS = """v, i = TopK<axis=0>(heat, k)  r = Div(i, side)  c = Mod(i, side)
    rf = Cast<to=1>(r)  cf = Cast<to=1>(c)  y = Concat<axis=1>(rf, cf, v)"""
POINT_FAULTS = LIST_FAULTS | {
    "x for y": rows(lambda a: a[:, [1, 0, 2]]),
    "moved": rows(lambda a: a + np.float32([0, 1, 0])),
}
KEPT = f"{BEST}  {LABEL}  {NMS.format('boxes', 'best')}  kept = Gather<axis=1>(n, two)"
HALF_LOST = {"half lost": rows(lambda a: a[1::2])}

HEADS = {
    "argmax": Head(
        "int64[?] y",
        "y = ArgMax<axis=1, keepdims=0>(logits)",
        lambda logits, p, boxes, shuffle: {"y": ranking(logits, shuffle)[:, 0]},
        {"lowest": put("y", 3, lambda y, p, boxes: p[3].argmin()), "zeros": rows(np.zeros_like)},
    ),
    "top classes": Head(
        "int64[?,?] y",
        "by_class = Transpose(logits)  v, y = TopK(by_class, k)",
        lambda logits, p, boxes, shuffle: {"y": ranking(logits.T, shuffle)[:, :K]},
        {
            "lowest": put("y", (2, -1), lambda y, p, boxes: p[:, 2].argmin()),
            "repeated": put("y", (1, 4), lambda y, p, boxes: y[1, 3]),
            "reversed": rows(lambda a: a[:, ::-1]),
        },
    ),
    "keypoints": Head("float[?,3] y", f"heat = Slice(p, zero, one, one)  {POINTS}", keypoints, POINT_FAULTS),
    "peaks": Head(
        "float[?,3] y",
        f"""first = Slice(p, zero, one, one)  plane = Reshape(first, square)
        pooled = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(plane)  is_peak = Equal(pooled, plane)
        only = Where(is_peak, plane, nothing)  heat = Flatten<axis=4>(only)  {POINTS}""",
        peaks,
        POINT_FAULTS,
    ),
    "top of the top": Head(
        DETECTIONS,
        f"""{BEST}  v, first = TopK(best, k)  few = Gather(p, first)  pairs = Reshape(few, flat)
        score, second = TopK(pairs, k)  place = Div(second, classes)  label_of = Mod(second, classes)
        i = Gather(first, place)  y = Gather(boxes, i)""",
        two_rounds,
        BOX_FAULTS,
    ),
    "first of the kept": Head(DETECTIONS, f"{KEPT}  i = Slice(kept, zero, k)  {GATHERED}", best_kept, BOX_FAULTS),
    "top of the kept": Head(
        DETECTIONS,
        f"{KEPT}  theirs = Gather(best, kept)  v, j = TopK(theirs, k)  i = Gather(kept, j)  {GATHERED}",
        best_kept,
        BOX_FAULTS,
    ),
    "top boxes": Head(
        DETECTIONS,
        f"{BEST}  {LABEL}  v, i = TopK(best, k)  {GATHERED}",
        lambda logits, p, boxes, shuffle: detections(ranking(p.max(1), shuffle)[:K], p, boxes),
        {name: fault for name, fault in BOX_FAULTS.items() if name != "another's box"}
        | {"labels shifted": put("label_of", ..., lambda y, p, boxes: (y + 1) % CLASSES)},
    ),
    "nms": Head(
        DETECTIONS,
        f"{KEPT}  i = Identity(kept)  {GATHERED}",
        lambda logits, p, boxes, shuffle: detections(suppress(boxes, p.max(1), shuffle), p, boxes),
        BOX_FAULTS | HALF_LOST | {"empty": rows(lambda a: a[:0])},
    ),
    "nms of the top": Head(
        DETECTIONS,
        f"""{BEST}  {LABEL}  half = Constant<value=int64[1] {{{COUNT // 2}}}>()  v, first = TopK(best, half)
        few = Gather(boxes, first)  {NMS.format("few", "v")}  j = Gather<axis=1>(n, two)  y = Gather(few, j)
        score = Gather(v, j)  labels = Gather(label, first)  label_of = Gather(labels, j)""",
        filtered,
        BOX_FAULTS | HALF_LOST,
    ),
    "nms by class": Head(
        "int64[?,3] y",
        """b = Unsqueeze(boxes, zero)  by_class = Transpose(p)  s = Unsqueeze(by_class, zero)
        y = NonMaxSuppression(b, s, most, iou, least)""",
        per_class,
        LIST_FAULTS | HALF_LOST | {"lowest": put("y", (0, 2), lambda y, p, boxes: p[:, y[0, 1]].argmin())},
    ),
    "mask": Head(
        "bool[?,?] y",
        "y = Greater(p, least)",
        lambda logits, p, boxes, shuffle: {"y": p > CONSTANTS["least"]},
        {"one set": lambda y, p, boxes: {"y": y["y"] | (p == p.min())}, "zeros": rows(np.zeros_like)},
    ),
    "masked scores": Head(
        "float[?,?] y",
        "m = Greater(p, least)  y = Where(m, p, nothing)",
        lambda logits, p, boxes, shuffle: {"y": np.where(p > CONSTANTS["least"], p, 0)},
        {"between": lambda y, p, boxes: {"y": np.where(abs(p - 0.75) == abs(p - 0.75).min(), 0.4, y["y"])}},
    ),
    "filter": Head(
        DETECTIONS,
        f"{BEST}  {LABEL}  m = Greater(best, least)  n = NonZero(m)  i = Reshape(n, flat)  {GATHERED}",
        lambda logits, p, boxes, shuffle: detections(np.flatnonzero(p.max(1) > CONSTANTS["least"]), p, boxes),
        BOX_FAULTS | HALF_LOST,
    ),
    "mixed rows": Head(
        "float[?,?] y",
        "all = Concat<axis=1>(boxes, p)  y = Slice(all, zero, one, zero)",
        lambda logits, p, boxes, shuffle: {"y": np.concatenate([boxes, p], 1)[:1]},
        {"score off": put("y", (0, 5), lambda y, p, boxes: (y[0, 5] + 0.5) % 1)},
    ),
}


class Scene:
    """One head on a seeded trunk, with an input."""

    def __init__(self, name, seed):
        random, self.head, self.seed = np.random.default_rng(seed), HEADS[name], seed
        depth, width = map(int, random.integers(8, 40, 2))
        # Clusters of boxes, so that NMS has some to suppress.
        corners = np.repeat(random.uniform(20, 500, (COUNT // 3, 2)), 3, 0)
        self.weights = {
            "w1": normal(depth, width, seed=seed, scale=depth**-0.5),
            "w2": normal(width, CLASSES, seed=seed + 1, scale=random.uniform(1, 1.6) * width**-0.5),
            "w3": normal(width, 4, seed=seed + 2, scale=12 * width**-0.5),
            "anchors": np.concatenate([corners, corners + 70], 1).astype(np.float32),
        }
        self.feeds = {"x": normal(COUNT, depth, seed=seed + 3)}
        self.model = self._graph(self.head.outputs, f"{TRUNK}  {self.head.text}", CONSTANTS)
        self._trunk = self._graph("float[?,?] logits, float[?,?] p, float[?,4] boxes", TRUNK, {})

    def healthy(self, precision):
        with torch.no_grad():
            trunk = in_pytorch(self._trunk, self.feeds, precision, tf32=precision == "fp32")
        return self.head.compute(**trunk, shuffle=np.random.default_rng(self.seed).permutation)

    def spoilt(self, precision):
        exact, healthy = in_pytorch(self._trunk, self.feeds), self.healthy(precision)
        return {name: fault(healthy, exact["p"], exact["boxes"]) for name, fault in self.head.faults.items()}

    def _graph(self, outputs, text, constants):
        weights = {name: np.asarray(array) for name, array in {**self.weights, **constants}.items()}
        declared = [
            f"{'float' if a.dtype == np.float32 else 'int64'}{f'[{dims(a.shape)}]' if a.ndim else ''} {name}"
            for name, a in {**self.feeds, **weights}.items()
        ]
        return graph(f"({', '.join(declared)}) => ({outputs}) {{ {text} }}", **weights)
