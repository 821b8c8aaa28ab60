"""Small graphs with NVIDIA's own operators."""

import numpy as np
import onnx_ir as ir
from graphs import normal

from trtlab.graph.prepare import prepare


def nvidia_graph(text, opset=20, **weights):
    """As `graphs.graph`, with the domains that ModelOpt and YOLO's exporters use."""
    model = ir.from_onnx_text(f'<ir_version: 10, opset_import: ["": {opset}, "trt": 1, "TRT": 1]> test {text}')
    for value in list(model.graph.inputs):
        if value.name in weights:
            value.const_value = ir.tensor(np.asarray(weights[value.name]), name=value.name)
            value.type = ir.TensorType(value.const_value.dtype)
            model.graph.register_initializer(value)
    return prepare(model)


# From x to d, with the scale s, as ModelOpt writes them.
PAIRS = {
    "fp8": "q = trt.TRT_FP8QuantizeLinear(x, s)  d = trt.TRT_FP8DequantizeLinear(q, s)",
    "int8": "q = trt.QuantizeLinear(x, s)  d = trt.DequantizeLinear(q, s)",
    "int4": "q = trt.TRT_INT4QuantizeLinear(x, s)  d = trt.TRT_INT4DequantizeLinear(q, s)",
    "mxfp8": """q, e = trt.TRT_MXFP8DynamicQuantize<axis=-1, block_size=32, output_dtype=17>(x)
        d = trt.TRT_MXFP8DequantizeLinear<axis=-1, block_size=32, output_dtype=1>(q, e)""",
    "fp4": """q, e = trt.TRT_FP4DynamicQuantize<axis=-1, block_size=16, scale_type=17>(x, s)
        f = DequantizeLinear(e, s)  d = DequantizeLinear<axis=-1, block_size=16>(q, f)""",
    "fp4 weight": "d = trt.TRT_FP4QDQ<block_size=16>(x)",
}
SCALES = {"fp8": 4 / 448, "int8": 4 / 127, "int4": 4 / 7, "mxfp8": 1, "fp4": 4 / 6 / 448, "fp4 weight": 1}


def quantized_product(kind):
    return nvidia_graph(
        f"(float[8,64] x, float s, float[64,16] w) => (float[8,16] y) {{ {PAIRS[kind]}  y = MatMul(d, w) }}",
        s=np.float32(SCALES[kind]),
        w=normal(64, 16, seed=1, scale=0.2),
    )


EFFICIENT = {"score_threshold": 0.25, "iou_threshold": 0.45, "max_output_boxes": 20, "background_class": -1}
EFFICIENT |= {"score_activation": 0, "box_coding": 0}
BATCHED = {"scoreThreshold": 0.25, "iouThreshold": 0.45, "keepTopK": 20, "topK": 50, "backgroundLabelId": -1}
BATCHED |= {"shareLocation": 1, "numClasses": 3, "isNormalized": 1, "clipBoxes": 0}
OUTPUTS = ("count", "boxes", "scores", "classes")


def plugin_call(op, operands, outputs=OUTPUTS, **attributes):
    given = (EFFICIENT if op == "EfficientNMS_TRT" else BATCHED) | attributes
    written = ", ".join(f"{name}={value}" for name, value in given.items())
    return f"{', '.join(outputs)} = {op}<{written}>({operands})"


def plugin_outputs(op):
    classes = "int32" if op.endswith("EfficientNMS_TRT") else "float"
    return f"(int32[] count, float[] boxes, float[] scores, {classes}[] classes)"


def plugin_alone(op="EfficientNMS_TRT", anchors=False, **attributes):
    """The plugin on the inputs b and s, and perhaps a."""
    call = plugin_call(op, "b, s, a" if anchors else "b, s", **attributes)
    return nvidia_graph(f"(float[] b, float[] s{', float[] a' * anchors}) => {plugin_outputs(op)} {{ {call} }}")


def detector_head(seed=0):
    """The weights of `detector`, which give 120 boxes that crowd around 12 objects."""
    random = np.random.default_rng(seed)
    centres = np.repeat(random.uniform(40, 600, (12, 2)), 10, 0) + random.normal(0, 8, (120, 2))
    sizes = random.uniform(50, 70, (120, 2))
    return {
        "prior": np.float32(np.concatenate([centres - sizes / 2, centres + sizes / 2], 1))[:, None],
        "wb": normal(16, 4, seed=seed + 1),
        "ws": normal(16, 3, seed=seed + 2, scale=0.15),
        "shape": np.array([2, 120, 1, 4]),
        "bias": np.float32(-1.5),
    }


def detector(op="EfficientNMS_TRT", rescaled=False, seed=0, **attributes):
    """A head and the plugin. With `rescaled`, the boxes are changed after the plugin."""
    call = plugin_call(op, "b, s", ("count", "raw" if rescaled else "boxes", "scores", "classes"), **attributes)
    return nvidia_graph(
        f"""(float[2,120,16] x, float[120,1,4] prior, float[16,4] wb, float[16,3] ws, int64[4] shape, float bias)
            => {plugin_outputs(op)} {{
            d = MatMul(x, wb)  r = Reshape(d, shape)  b = Add(r, prior)
            l = MatMul(x, ws)  m = Add(l, bias)  s = Sigmoid(m)  {call}  {"boxes = Add(raw, raw)" * rescaled} }}""",
        **detector_head(seed),
    )
