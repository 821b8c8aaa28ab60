"""Small models that half precision ruins, each in one of the usual ways."""

import numpy as np
from graphs import graph, normal

WIDTH = 16
TOKENS = normal(8, WIDTH)


def _named(model):
    """Names each node as the legacy exporter does, after a result such as b2_down: /blocks.2/down/MatMul."""
    for node in model.graph:
        block, _, step = node.outputs[0].name.partition("_")
        if step:
            node.name = f"/blocks.{block[1:]}/{step}/{node.op_type}"
    return model


def transformer(gains=(1, 1, 1, 1), first_gain=1):
    """Blocks of a hand-written norm and two products. Each adds its result, times its gain, to the residual stream."""
    weights = {"two": np.float32(2), "eps": np.float32(1e-3), "first": np.float32(first_gain)}
    declared = "float two, float eps, float first"
    lines = ["stream0 = Mul(x, first)"]

    def norm(source, b):
        return f"""{b}_square = Pow({source}, two)  {b}_mean = ReduceMean<axes=[-1]>({b}_square)
            {b}_sum = Add({b}_mean, eps)  {b}_root = Sqrt({b}_sum)  {b}_unit = Div({source}, {b}_root)"""

    stream = "stream0"
    for index, gain in enumerate(gains):
        b = f"b{index}"
        weights[f"up{index}"] = normal(WIDTH, WIDTH, seed=index + 1, scale=5)
        weights[f"down{index}"] = normal(WIDTH, WIDTH, seed=index + 11, scale=gain / 100)
        declared += f", float[{WIDTH},{WIDTH}] up{index}, float[{WIDTH},{WIDTH}] down{index}"
        lines.append(
            f"""{norm(stream, b)}  {b}_up = MatMul({b}_unit, up{index})  {b}_relu = Relu({b}_up)
            {b}_down = MatMul({b}_relu, down{index})  {b}_out = Add({stream}, {b}_down)"""
        )
        stream = f"{b}_out"
    last = f"b{len(gains)}"
    body = "  ".join([*lines, norm(stream, last), f"y = Identity({last}_unit)"])
    return _named(graph(f"(float[8,{WIDTH}] x, {declared}) => (float[8,{WIDTH}] y) {{ {body} }}", 17, **weights))


def attention(gain=1.0, fill=-1e6, arithmetic_mask=True):
    """One head, with a padding mask that is multiplied by `fill` or that selects it."""
    masked = (
        "hidden = Sub(one, keep)  bias = Mul(hidden, fill)  masked = Add(logits, bias)"
        if arithmetic_mask
        else "chosen = Greater(keep, zero)  masked = Where(chosen, logits, fill)"
    )
    return graph(
        f"""(float[8,{WIDTH}] x, float[8] keep, float gain, float fill, float one, float zero)
            => (float[8,{WIDTH}] y) {{
            q = Mul(x, gain)  k = Transpose(q)  logits = MatMul(q, k)  {masked}
            weights = Softmax(masked)  y = MatMul(weights, x) }}""",
        17,
        gain=np.float32(gain),
        fill=np.float32(fill),
        one=np.float32(1),
        zero=np.float32(0),
    )


PADDED = {"x": TOKENS, "keep": np.array([1, 1, 1, 1, 1, 1, 0, 0], np.float32)}
POSITIONED = {"x": TOKENS, "positions": np.arange(3000, 3008)}


def rotary(gain=1.0):
    """Turns each token by its position, and ends in a hand-written norm that a large `gain` overflows."""
    return graph(
        f"""(float[8,{WIDTH}] x, int64[8] positions, float[{WIDTH}] rates, float gain, int64[1] last)
            => (float[8,{WIDTH}] y) {{
            place = Cast<to=1>(positions)  column = Unsqueeze(place, last)  angle = Mul(column, rates)
            wave = Cos(angle)  turned = Mul(x, wave)  big = Mul(turned, gain)
            square = Mul(big, big)  mean = ReduceMean<axes=[-1]>(square)  root = Sqrt(mean)  y = Div(big, root) }}""",
        17,
        rates=np.linspace(0.3, 0.95, WIDTH, dtype=np.float32),
        gain=np.float32(gain),
        last=np.array([1]),
    )


def long_sum():
    return graph(
        """(float[8,16] x, float[16] offset, float count) => (float[1,16] y) <int64[1] rows = {0}> {
            shifted = Add(x, offset)  total = ReduceSum(shifted, rows)  y = Div(total, count) }""",
        17,
        offset=np.linspace(9000, 30000, WIDTH, dtype=np.float32),
        count=np.float32(8),
    )


def small_epsilon():
    return graph(
        "(float[8,16] x, float eps) => (float[8,16] y) { r = Relu(x)  a = Add(r, eps)  y = Log(a) }",
        eps=np.float32(1e-9),
    )


def tiny_weights():
    return graph(
        "(float[8,16] x, float[16,16] w, float gain) => (float[8,16] y) { big = Mul(x, gain)  y = MatMul(big, w) }",
        w=normal(WIDTH, WIDTH, scale=5e-8),
        gain=np.float32(4000),
    )


def unit_length():
    return graph(
        "(float[8,16] x, float gain) => (float[8,16] y) { big = Mul(x, gain)  y = LpNormalization(big) }",
        gain=np.float32(500),
    )


def cancelling_product():
    """The second half of each sum takes back nearly all of the first."""
    signs = np.repeat([1, -1], 32)[:, None] * np.ones((64, 4), np.float32)
    return graph(
        """(float[8,16] x, float[16,64] spread, float offset, float[64,4] signs) => (float[8,4] y) {
            wide = MatMul(x, spread)  shifted = Add(wide, offset)  y = MatMul(shifted, signs) }""",
        spread=normal(WIDTH, 64, seed=1, scale=100),
        offset=np.float32(3000),
        signs=signs.astype(np.float32),
    )
