"""Small models for tests."""

import numpy as np
import onnx_ir as ir

from trtlab.formats.onnx_model import write_model
from trtlab.graph import walk
from trtlab.graph.prepare import prepare


def graph(text, opset=18, **weights):
    """From ONNX's text syntax. Inputs named in `weights` become initializers."""
    model = ir.from_onnx_text(f'<ir_version: 10, opset_import: ["": {opset}, "custom": 1]> test {text}')
    for value in list(model.graph.inputs):
        if value.name in weights:
            value.const_value = ir.tensor(np.asarray(weights[value.name]), name=value.name)
            model.graph.register_initializer(value)
    return prepare(model)


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def dims(shape):
    return ",".join(map(str, shape))


def segmenter(shape=(1, 3, 16, 16), classes=3, middle="Softsign(r)", seed=0, opset=18):
    """Two convolutions around `middle`."""
    out = dims([shape[0], classes, *shape[2:]])
    return graph(
        f"""(float[{dims(shape)}] x, float[8,{shape[1]},3,3] w1, float[8] b1, float[{classes},8,3,3] w2)
            => (float[{out}] y) {{
            c = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(c)  m = {middle}  y = Conv<pads=[1,1,1,1]>(m, w2) }}""",
        opset,
        w1=normal(8, shape[1], 3, 3, seed=seed, scale=0.3),
        b1=normal(8, seed=seed + 1, scale=0.2),
        w2=normal(classes, 8, 3, 3, seed=seed + 2, scale=0.3),
    )


def overflowing(kind="float16"):
    """A hand-written norm whose squares pass 65,504."""
    dtype = np.float16 if kind == "float16" else np.float32
    return graph(
        f"""({kind}[1,3,16,16] x, {kind}[8,3,3,3] w, {kind} gain) => ({kind}[1,8,16,16] y) {{
            c = Conv<pads=[1,1,1,1]>(x, w)  big = Mul(c, gain)  square = Mul(big, big)
            mean = ReduceMean<axes=[1]>(square)  root = Sqrt(mean)  unit = Div(big, root)  y = Tanh(unit) }}""",
        16,
        w=normal(8, 3, 3, 3, scale=0.3).astype(dtype),
        gain=dtype(120),
    )


def scattering():
    """Adds rows into a table, some of them twice. TensorRT 8.6 overwrites them."""
    return graph(
        """(float[6,8] x, float[5,8] table, int64[6,1] rows) => (float[5,8] y) {
            t = Tanh(x)  s = ScatterND<reduction="add">(table, rows, t)  y = Softsign(s) }""",
        16,
        table=normal(5, 8, seed=1),
        rows=np.array([[0], [3], [3], [1], [0], [4]]),
    )


def branching(seed, length=24):
    """A random graph with skip connections, in which every node reaches the one output."""
    random, names, lines, weights = np.random.default_rng(seed), ["x"], [], {}
    unused = set()
    for index in range(length):
        first = names[-1] if random.random() < 0.7 else str(random.choice(names))
        kind = random.choice(["Conv", "Conv", "Add", "Sub", "Tanh", "LeakyRelu", "AveragePool"])
        operands, attributes = [first], ""
        if kind == "Conv":
            weights[f"w{index}"] = normal(4, 4, 3, 3, seed=seed + index, scale=0.18)
            operands, attributes = [first, f"w{index}"], "<pads=[1,1,1,1]>"
        elif kind == "AveragePool":
            attributes = "<kernel_shape=[3,3], pads=[1,1,1,1]>"
        elif kind in ("Add", "Sub") and (others := [name for name in names if name != first]):
            operands.append(str(random.choice(others)))
        elif kind in ("Add", "Sub"):
            kind = "Tanh"
        lines.append(f"t{index} = {kind}{attributes}({', '.join(operands)})")
        names.append(f"t{index}")
        unused = (unused - set(operands)) | {f"t{index}"}
    inputs = "".join(f", float[4,4,3,3] {name}" for name in weights)
    body = "  ".join([*lines, f"y = Sum({', '.join(sorted(unused))})"])
    return graph(f"(float[1,4,8,8] x{inputs}) => (float[1,4,8,8] y) {{ {body} }}", **weights)


def saved(model, folder, name="model.onnx"):
    write_model(model, folder / name)
    return str(folder / name)


def one_node(op, shape, version=19, operands=(), dynamic=False, outputs="y", **attributes):
    weights = {f"w{index}": np.asarray(value) for index, value in enumerate(operands) if value is not None}
    declared = "".join(
        f", {'int64' if a.dtype.kind == 'i' else 'float'}[{dims(a.shape)}] {name}" for name, a in weights.items()
    )
    names = "".join(f", w{index}" if value is not None else ', ""' for index, value in enumerate(operands))
    written = ", ".join(
        f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}" for name, value in attributes.items()
    )
    free = dims(f"d{axis}" if dynamic and axis != 1 else size for axis, size in enumerate(shape))
    results = ", ".join(f"float[] {name}" for name in outputs.split(", "))
    return graph(
        (
            f"(float[{free}] x{declared}) => ({results}) "
            f"{{ {outputs} = {op}{f'<{written}>' if written else ''}(x{names}) }}"
        ),
        version,
        **weights,
    )


def secret_model(tmp_path):
    model = segmenter((2, 3, 30, 30))
    for name, value in walk.values_by_name(model.graph).items():
        value.name = f"secret_{name}"
    for node in model.graph:
        node.name = f"secret_{node.name}"
    return saved(model, tmp_path, "secret.onnx")
