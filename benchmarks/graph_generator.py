"""Makes small random graphs of common operators, an endless supply of things for a compiler to fuse."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 16
SIZES = (1, 1, 2, 3, 3, 4, 5, 6, 8, 9, 16)
MOST_ELEMENTS = 20_000


class Draft:
    """A graph in the making. Each step below adds a node that reads `x`, or nothing where it does not fit."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.shapes = {"x": tuple(self.pick(SIZES) for _ in range(self.pick((2, 3, 3, 4, 4, 4, 5))))}
        self.nodes, self.weights = [], []

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def axis(self, x):
        return int(self.random.integers(len(self.shapes[x])))

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, shape, scale=1.0):
        return self.constant((self.random.standard_normal(shape) * scale).astype(np.float32))

    def positive(self, shape):
        return self.constant(self.random.uniform(0.5, 2, shape).astype(np.float32))

    def ints(self, values):
        return self.constant(np.asarray(values, np.int64))

    def add(self, op, inputs, shape, **attributes):
        if 0 < math.prod(shape) <= MOST_ELEMENTS and shape:
            name = f"t{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, inputs, [name], f"{op}_{len(self.nodes)}", **attributes))
            self.shapes[name] = tuple(shape)


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def unary(draft, x):
    op = draft.pick(("Relu", "LeakyRelu", "Tanh", "Sigmoid", "HardSigmoid", "Abs", "Neg", "Erf", "Clip"))
    bounds = [draft.constant(np.float32(end)) for end in (-0.5, 0.8)] if op == "Clip" else []
    draft.add(op, [x, *bounds], draft.shapes[x])


def binary(draft, x):
    shape = draft.shapes[x]
    op = draft.pick(("Add", "Add", "Sub", "Mul", "Max", "Min", "Div"))
    partners = [
        name
        for name, other in draft.shapes.items()
        if name != x and all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other[::-1], strict=False))
    ]
    if partners and op != "Div" and draft.random.random() < 0.7:
        other = draft.pick(partners)
        draft.add(op, [x, other], np.broadcast_shapes(shape, draft.shapes[other]))
    else:
        sizes = [draft.pick((1, size)) for size in shape]
        draft.add(op, [x, draft.positive(sizes) if op == "Div" else draft.normal(sizes)], shape)


def softmax(draft, x):
    draft.add("Softmax", [x], draft.shapes[x], axis=draft.pick((-1, draft.axis(x))))


def reduction(draft, x):
    op, axis, keep = draft.pick(("Sum", "Mean", "Max", "Min")), draft.axis(x), draft.pick((0, 1))
    shape = draft.shapes[x]
    shape = resized(shape, axis, 1) if keep else shape[:axis] + shape[axis + 1 :]
    if op == "Sum":
        draft.add("ReduceSum", [x, draft.ints([axis])], shape, keepdims=keep)
    else:
        draft.add(f"Reduce{op}", [x], shape, axes=[axis], keepdims=keep)


def cumulative_sum(draft, x):
    draft.add("CumSum", [x, draft.ints(draft.axis(x))], draft.shapes[x], reverse=draft.pick((0, 1)))


def product(draft, x):
    shape, width = draft.shapes[x], draft.pick(SIZES)
    draft.add("MatMul", [x, draft.normal((shape[-1], width), shape[-1] ** -0.5)], (*shape[:-1], width))


def convolution(draft, x):
    if len(shape := draft.shapes[x]) < 4:
        return
    channels, rank, kernel, stride = shape[1], len(shape) - 2, draft.pick((1, 2, 3)), draft.pick((1, 2))
    pad, group = draft.pick((0, kernel // 2)), draft.pick((1, channels))
    width = group * draft.pick((1, 2, 4, 8))
    sizes = [max(0, (size + 2 * pad - kernel) // stride + 1) for size in shape[2:]]
    weight = draft.normal((width, channels // group, *[kernel] * rank), (channels // group * kernel**rank) ** -0.5)
    layout = {"strides": [stride] * rank, "pads": [pad] * 2 * rank, "group": group}
    draft.add("Conv", [x, weight, draft.normal(width)][: draft.pick((2, 3))], (shape[0], width, *sizes), **layout)


def transposed_convolution(draft, x):
    if len(shape := draft.shapes[x]) < 4:
        return
    rank, kernel, width = len(shape) - 2, draft.pick((1, 3)), draft.pick((2, 8))
    weight = draft.normal((shape[1], width, *[kernel] * rank), (shape[1] * kernel**rank) ** -0.5)
    draft.add("ConvTranspose", [x, weight], resized(shape, 1, width), pads=[kernel // 2] * 2 * rank)


def pooling(draft, x):
    if len(shape := draft.shapes[x]) < 4:
        return
    kernel = draft.pick((1, 2))
    sizes = [size - kernel + 1 for size in shape[2:]]
    draft.add(draft.pick(("MaxPool", "AveragePool")), [x], (*shape[:2], *sizes), kernel_shape=[kernel] * len(sizes))


def batch_norm(draft, x):
    if len(shape := draft.shapes[x]) > 1:
        operands = [draft.normal(shape[1]) for _ in range(3)]
        draft.add("BatchNormalization", [x, *operands, draft.positive(shape[1])], shape)


def transpose(draft, x):
    order = draft.random.permutation(len(draft.shapes[x])).tolist()
    draft.add("Transpose", [x], [draft.shapes[x][axis] for axis in order], perm=order)


def reshape(draft, x):
    shape, axis = draft.shapes[x], draft.axis(x)
    merged = (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])
    target = draft.pick((merged, shape[::-1], (*shape[:axis], 1, *shape[axis:])))
    if len(target) <= 5:
        draft.add("Reshape", [x, draft.ints(target)], target)


def concatenation(draft, x):
    shape, axis = draft.shapes[x], draft.axis(x)
    partners = [
        name
        for name, other in draft.shapes.items()
        if len(other) == len(shape) and resized(other, axis, 0) == resized(shape, axis, 0)
    ]
    other = draft.pick(partners)
    draft.add("Concat", [x, other], resized(shape, axis, shape[axis] + draft.shapes[other][axis]), axis=axis)


def slicing(draft, x):
    shape, axis = draft.shapes[x], draft.axis(x)
    start, step = int(draft.random.integers(shape[axis])), draft.pick((1, 1, 2, -1))
    end = int(draft.random.integers(start, shape[axis])) + 1 if step > 0 else -99
    size = len(range(shape[axis])[start:end:step])
    draft.add("Slice", [x, *(draft.ints([part]) for part in (start, end, axis, step))], resized(shape, axis, size))


def gather(draft, x):
    shape, axis = draft.shapes[x], draft.axis(x)
    indices = draft.random.integers(shape[axis], size=draft.pick((1, 2, 3)))
    draft.add("Gather", [x, draft.ints(indices)], resized(shape, axis, len(indices)), axis=axis)


def expand(draft, x):
    shape = [draft.pick((1, 2, 3)) if size == 1 else size for size in draft.shapes[x]]
    draft.add("Expand", [x, draft.ints(shape)], shape)


STEPS = (
    *(unary, unary, binary, binary, binary, softmax, reduction, reduction, cumulative_sum, product),
    *(convolution, convolution, transposed_convolution, pooling, batch_norm),
    *(transpose, reshape, concatenation, concatenation, slicing, gather, expand),
)


def random_graph(seed):
    """A model of 6 to 19 nodes, whose unread results are its outputs, and an input for it."""
    draft = Draft(seed)
    while math.prod(draft.shapes["x"]) > MOST_ELEMENTS // 4:
        draft.shapes["x"] = draft.shapes["x"][1:]
    length = draft.random.integers(6, 20)
    while len(draft.nodes) < length:
        names = list(draft.shapes)
        draft.pick(STEPS)(draft, names[-1] if draft.random.random() < 0.7 else draft.pick(names))
    read = {name for node in draft.nodes for name in node.input}
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, draft.shapes[name]) for name in names]
        for names in (["x"], [name for name in draft.shapes if name not in read])
    )
    graph = helper.make_graph(draft.nodes, "random", inputs, outputs, [w for w in draft.weights if w.name in read])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", OPSET)])
    return model, {"x": draft.random.standard_normal(draft.shapes["x"]).astype(np.float32)}
