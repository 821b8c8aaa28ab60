"""Holds what real converters make of a model against that model, as it is and with one planted change.

pip install onnxsim onnxslim onnxconverter-common
python benchmarks/conversions.py --seeds 100
python benchmarks/conversions.py --model FOLDER --seeds 5     # model.onnx and inputs.npz, see timed_models.py
"""

import argparse
import collections
import contextlib
import copy
import io
import logging
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from graph_generator import random_graph
from onnx import helper, numpy_helper

from trtlab.case import Case
from trtlab.diagnose.graph.changes import change_at
from trtlab.diagnose.graph.graph_rewrite import divergence_of
from trtlab.feed.deployment import Deployment
from trtlab.subject.load import load_subject

# A planted change counts if it moves an output by this share.
LEAST_EFFECT = 0.01
SWAPS = {"Relu": "Abs", "Tanh": "Erf", "Erf": "Tanh", "Sigmoid": "HardSigmoid", "Add": "Sub", "Sub": "Add"}
SWAPS |= {"Max": "Min", "Min": "Max", "MaxPool": "AveragePool", "ReduceMean": "ReduceMax", "Softmax": "Hardmax"}


def simplified(model, feeds, folder):
    import onnxsim

    return onnxsim.simplify(model)[0]


def slimmed(model, feeds, folder):
    import onnxslim

    return onnxslim.slim(model)


def optimized(model, feeds, folder):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimized.onnx"), 4
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return onnx.load(options.optimized_model_filepath)


def halved(model, feeds, folder):
    from onnxconverter_common import float16

    return float16.convert_float_to_float16(model)


def halved_inside(model, feeds, folder):
    from onnxruntime.transformers import float16

    return float16.convert_float_to_float16(model, keep_io_types=True)


def quantized(model, feeds, folder):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        samples = iter([feeds])

        def get_next(self):
            return next(self.samples, None)

    if model.opset_import[0].version < 13:  # which has no scales for each channel
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(optimized(model, feeds, folder), folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "quantized.onnx", Reader(), per_channel=True)
    return onnx.load(folder / "quantized.onnx")


CONVERTERS = {
    "onnxsim": simplified,
    "onnxslim": slimmed,
    "ONNX Runtime's optimiser": optimized,
    "onnxconverter-common's FP16": halved,
    "ONNX Runtime's FP16": halved_inside,
    "ONNX Runtime's quantiser": quantized,
}


def anonymous(model):
    """In place: no tensor or node keeps its name."""
    graph, names = model.graph, collections.defaultdict(lambda: f"v{len(names)}", {"": ""})
    for item in [*graph.input, *graph.output, *graph.initializer, *graph.value_info]:
        item.name = names[item.name]
    for node in graph.node:
        node.name = ""
        node.input[:], node.output[:] = [names[name] for name in node.input], [names[name] for name in node.output]
    return model


def planted(model, seed):
    """A copy with another operator or other weights at one node, and the name of that node's result."""
    model, random = copy.deepcopy(model), np.random.default_rng(seed)
    stored = {item.name: item for item in model.graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    floats = {name: item for name, item in stored.items() if item.data_type == onnx.TensorProto.FLOAT}
    weighted = [n for n in model.graph.node if n.op_type != "Resize" and len(n.input) > 1 and n.input[1] in floats]
    swapped = [node for node in model.graph.node if node.op_type in SWAPS]
    place = random.integers(len(weighted + swapped))
    node = (weighted + swapped)[place]
    if place < len(weighted):
        old = numpy_helper.to_array(floats[node.input[1]])
        new = old + random.choice([0.1, 3]) * np.abs(old).mean() * random.standard_normal(old.shape)
        node.input[1] = "planted"
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(new, np.float32), "planted"))
    else:
        kept = [item for item in node.attribute if item.name not in ("dilations", "storage_order")]
        node.CopyFrom(helper.make_node(SWAPS[node.op_type], node.input, node.output, node.name))
        node.attribute.extend(kept)
    return model, node.output[0]


def effect(model, changed, feeds):
    """The largest relative error of an output, by ONNX Runtime."""
    right, got = (ort.InferenceSession(graph.SerializeToString()).run(None, feeds) for graph in (model, changed))
    return max(np.linalg.norm(a - b) / (np.linalg.norm(a) + 1e-20) for a, b in zip(right, got, strict=True))


def examined(source, deployed, feeds, folder):
    """The link's judgement and, if that is an alarm, the divergence and the change."""
    onnx.save(source, folder / "source.onnx")
    onnx.save(deployed, folder / "deployed.onnx")
    case = Case.of({"model": folder / "source.onnx", "deployed": folder / "deployed.onnx", "inputs": feeds})
    subject = load_subject(Deployment.of(case), lambda: None)
    first, own = subject.samples.first, subject.model.source.interpreter
    judgement = subject.reference.source_band(first).judge(own.run(subject.model.source.typed(first)))
    if judgement.inside:
        return judgement, None, None
    divergence, *sides = divergence_of(subject.model, own.model, subject.model.graph, first)
    return judgement, divergence, change_at(divergence, *sides)


def holds(divergence, model, tensor):
    """Whether the source's nodes at the divergence include the one that writes `tensor`."""
    name = next(node.name for node in model.graph.node if tensor in node.output)
    return any(node.name == name for node in divergence.source)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--only", default="", help="the converters whose names hold this")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    ort.set_default_logger_severity(4)
    print("| converter | alarms, unchanged | planted | noticed | located | nodes at the place, mean | CPU s, each |")
    for name in [name for name in CONVERTERS if options.only in name]:
        counts = collections.Counter()
        for seed in range(options.seeds):
            if options.model:
                model, feeds = onnx.load(options.model / "model.onnx"), dict(np.load(options.model / "inputs.npz"))
            else:
                model, feeds = random_graph(seed)
            for plant in [True] if options.model and seed else [False, True]:
                with tempfile.TemporaryDirectory() as folder:
                    trial(name, model, feeds, seed if plant else None, Path(folder), counts, options.verbose, seed)
        noticed = max(1, counts["noticed"])
        print(
            f"| {name} | {counts['alarms']} of {counts['healthy']} | {counts['planted']} | {counts['noticed']} | "
            f"{counts['located']} | {counts['nodes'] / noticed:.1f} | {counts['seconds'] / noticed:.1f} |",
            flush=True,
        )


def trial(name, model, feeds, plant, folder, counts, verbose, seed):
    try:
        changed, tensor = (copy.deepcopy(model), None) if plant is None else planted(model, plant)
        if tensor and effect(model, changed, feeds) < LEAST_EFFECT:
            return
        with contextlib.redirect_stdout(io.StringIO()):
            deployed = anonymous(CONVERTERS[name](changed, feeds, folder))
    except Exception:  # nothing to plant in, or the converter refuses the graph
        return
    started = time.process_time()
    judgement, divergence, change = examined(model, deployed, feeds, folder)
    located = bool(divergence and tensor and holds(divergence, model, tensor))
    if tensor is None:
        counts.update(healthy=1, alarms=int(bool(divergence)))
    else:
        counts.update(planted=1, noticed=bool(divergence), located=located)
        if divergence:
            counts.update(nodes=len(divergence.source), seconds=time.process_time() - started)
    if divergence and (verbose or not located):
        print(f"{name}, seed {seed}, planted {tensor}, error {judgement.error:.2g}, located {located}: {change.words}")


if __name__ == "__main__":
    main()
