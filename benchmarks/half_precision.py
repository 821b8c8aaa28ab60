"""Holds the FP16 forecast against live engines of trained transformers, and times each fix.

    python benchmarks/trained_models.py FOLDER --dynamic    # downloads and exports the models; needs no GPU
    python benchmarks/half_precision.py FOLDER [NAME...] [--autocast]

FP16 breaks T5 by its nature. A name that ends in "+" has a scale planted in it, which makes the residual stream
overflow from the middle block on. Without a GPU, only the forecast and its fix are measured.

The fix is found on one input. A model with a dynamic batch is then timed at a batch that keeps the GPU busy.
`--autocast` puts NVIDIA ModelOpt's AutoCast beside each fix: pip install "nvidia-modelopt[onnx]".
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

import trtlab
from trtlab.base.numerics import Numerics
from trtlab.cpu.interpreter import Interpreter
from trtlab.formats.onnx_model import write_model
from trtlab.graph import walk
from trtlab.graph.cut import with_static_inputs
from trtlab.graph.retype import is_half, retype
from trtlab.numerics.half_arithmetic import HalfArithmetic
from trtlab.numerics.measure import relative_error
from trtlab.numerics.noise import PRODUCTS
from trtlab.subject.model import read_graph
from trtlab.targets.runner import BuildOptions
from trtlab.targets.tensorrt import TensorRT

# Each with the batch that it is timed at.
MODELS = {
    "flan-t5-small-encoder": 512,
    "dinov2-small+": 32,
    "whisper-tiny-encoder+": 16,
    "minilm+": 512,
    "detr-resnet50": 16,
    "gpt2": 256,
}
PLANTED_PEAK = 2e5


def with_planted_scale(model, feeds):
    """Scales the weights of the middle feed-forward layer's second product."""
    weights = {node: walk.constant(node.inputs[1]) for node in model.graph if node.op_type == "MatMul"}
    narrowing = [node for node, array in weights.items() if array is not None and array.shape[0] > array.shape[1]]
    node = narrowing[len(narrowing) // 2]
    (result,) = Interpreter(model).run(feeds, [node.outputs[0].name]).values()
    scaled = weights[node] * np.float32(PLANTED_PEAK / np.abs(result).max())
    node.inputs[1].const_value = ir.tensor(scaled, name=node.inputs[1].name)
    return model


def timed(function, *arguments, **settings):
    started = time.monotonic()
    return function(*arguments, **settings), time.monotonic() - started


def finding(result):
    if result.verdict != "mismatch":
        return result.verdict
    return f"{result.cause.id} at {result.culprits[0].node if result.culprits else 'no node'}"


def by_autocast(path, inputs, folder):
    from modelopt.onnx.autocast import configure_logging, convert_to_mixed_precision

    configure_logging("ERROR")
    converted = convert_to_mixed_precision(str(path), "fp16", keep_io_types=True, calibration_data=str(inputs))
    onnx.save(converted, folder / "autocast.onnx")
    return read_graph(folder / "autocast.onnx")


def in_fp32(model):
    """Counts the nodes that compute on the input's values in FP32, and the products among them."""
    data = walk.data_dependent(model.graph)
    nodes = [node for node in model.graph if node.op_type != "Cast" and node.outputs[0].name in data]
    wide = [node for node in nodes if node.outputs[0].dtype == ir.DataType.FLOAT and not is_half(node)]
    return f"{len(wide)} nodes and {sum(node.op_type in PRODUCTS for node in wide)} products in FP32"


def measured(runner, graphs, feeds, batch):
    """Returns each graph's outputs for `feeds`, and its median latency on a batch of them, from runs in turns."""
    if not runner.can_run:
        return {name: HalfArithmetic(graph).run(feeds) for name, graph in graphs.items()}, {}
    many = {name: np.repeat(array, batch, 0) for name, array in feeds.items()}
    options = BuildOptions(Numerics())
    engines = {name: runner.build(with_static_inputs(graph, many), options) for name, graph in graphs.items()}
    rounds = [{name: engine.latency_ms(many) for name, engine in engines.items()} for _ in range(3)]
    outputs = {name: {key: array[:1] for key, array in engine.run(many).items()} for name, engine in engines.items()}
    for engine in engines.values():
        engine.close()
    return outputs, {name: statistics.median(times[name] for times in rounds) for name in graphs}


def benchmark(runner, home, name, folder, has_peer):
    inputs = home / name.rstrip("+") / "inputs.npz"
    path = inputs.with_name("model.onnx")
    model = read_graph(path)
    feeds = dict(np.load(inputs))
    if name.endswith("+"):
        path = folder / "planted.onnx"
        write_model(with_planted_scale(model, feeds), path)
    settings = {"precision": "fp16", "report": False, "out": folder / "out", "task": "tensor"}
    result, seconds = timed(trtlab.forecast, str(path), str(inputs), fix=not runner.can_run, **settings)
    print(f"{name}\n  forecast: {finding(result)}, in {seconds:.0f} s", flush=True)
    if runner.can_run:
        foreseen = finding(result)
        result, seconds = timed(trtlab.investigate, str(path), str(inputs), fix=True, **settings)
        agreement = "agrees" if finding(result) == foreseen else "DIFFERS"
        print(f"  live: {finding(result)}, in {seconds:.0f} s; {agreement}")
    graphs = {"FP32": model, "FP16": retype(model, "fp16")}
    if result.fix and result.fix.file:
        print(f"  {result.fix.summary}", flush=True)
        graphs["fix"] = read_graph(folder / "out" / result.fix.file)
    if has_peer and result.verdict == "mismatch":
        graphs["AutoCast"], seconds = timed(by_autocast, path, inputs, folder)
        print(f"  AutoCast took {seconds:.0f} s")
    batch = MODELS[name] if any(spec.is_dynamic for spec in walk.input_specs(model)) else 1
    outputs, latencies = measured(runner, graphs, feeds, batch)
    expected = Interpreter(model).run(feeds)
    for label, graph in graphs.items():
        error = max(relative_error(outputs[label][key], right) for key, right in expected.items())
        line = f"  {label:9}{'error' if latencies else 'emulated error'} {error:.1e}, {in_fp32(graph)}"
        if latencies:
            kept = (latencies["FP32"] - latencies[label]) / (latencies["FP32"] - latencies["FP16"])
            line += f", {latencies[label]:.3g} ms at batch {batch}, {kept:.0%} of FP16's gain"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--autocast", action="store_true")
    options = parser.parse_args()
    with closing(TensorRT()) as runner:
        print(runner.environment() if runner.can_run else "No GPU: the engines are emulated.", flush=True)
        for name in options.models:
            with tempfile.TemporaryDirectory() as folder:
                benchmark(runner, options.folder, name, Path(folder), options.autocast)


if __name__ == "__main__":
    main()
