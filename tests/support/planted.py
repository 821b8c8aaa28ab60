"""A stand-in for TensorRT that runs on the CPU, rounds as an engine does, and has faults planted in it."""

import pickle
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from trtlab import Case, Investigation
from trtlab.base.tensors import cast, is_float
from trtlab.cpu.interpreter import Interpreter
from trtlab.graph import walk
from trtlab.graph.retype import is_half, retype
from trtlab.numerics.noise import Arithmetic, Noise
from trtlab.result import EngineSummary
from trtlab.targets.runner import Engine, EngineFailure, Runner, Traits

LABEL = "CPU stand-in with planted faults"
# Not one of the draws that the band is made of.
DRAW = 102


@dataclass(frozen=True)
class Plant:
    """`node` is a node's name or operator. With `after`, it shows only while fused with that producer."""

    node: str
    kind: str = "wrong"
    after: str | None = None
    size: float = 0.5

    def hits(self, node):
        if self.node not in (node.name, node.op_type):
            return False
        if self.kind == "dynamic":
            return any(walk.spec(value).is_dynamic for value in node.graph.inputs)
        fused = [value for value in walk.reads(node) if value.producer() and not value.is_graph_output()]
        return self.after is None or any(self.after in (v.producer().name, v.producer().op_type) for v in fused)


def compute(model, plants, feeds, tf32):
    noise = Noise(Arithmetic(tf32, halves=True), DRAW, ())

    def hook(node, arguments, kernel):
        results = noise(node, arguments, kernel)
        for plant in [plant for plant in plants if plant.hits(node)]:
            if plant.kind in ("crash", "hang"):
                raise EngineFailure(plant.kind, "planted")
            if plant.kind == "random":
                results[0] = results[0] + np.random.default_rng().standard_normal(results[0].shape, np.float32)
            elif plant.kind == "overhang" and walk.attribute(node, "ceil_mode"):
                results[0][..., -1, :] *= 2 / 3
                results[0][..., -1] *= 2 / 3
            elif plant.kind in ("wrong", "dynamic"):
                results[0] = results[0] * np.float32(1 + plant.size) + np.float32(plant.size)
        if is_half(node) and is_float(results[0]):
            results[0] = cast(cast(results[0], node.outputs[0].dtype.numpy()), np.float32)
        return results

    outputs = Interpreter(model).run(feeds, hook=hook)
    return {spec.name: cast(outputs[spec.name], spec.dtype) for spec in walk.output_specs(model)}


class PlantedEngine(Engine):
    log = "planted"

    def __init__(self, runner, model, options, plants):
        self.runner, self.model, self.options, self.plants = runner, model, options, plants
        self.summary = EngineSummary(
            walk.input_specs(model), walk.output_specs(model), seconds=0.1, profile=options.shapes
        )

    def run(self, feeds, profile=0):
        return compute(self.model, self.plants, feeds, self.options.numerics.tf32)

    def latency_ms(self, feeds):
        return 1.0  # not the clock's, or a busy machine would change which fix is chosen

    def plan(self):
        return plan_of(self.model)


class PlantedRunner(Runner):
    label, can_run, lack, traits = LABEL, True, None, Traits()

    def __init__(self, *plants, after_loading=()):
        self.plants, self.after_loading, self.builds = plants, after_loading, 0

    def build(self, model, options):
        self.builds += 1
        refusing = [plant for plant in self.plants if plant.kind == "unsupported"]
        if refused := [node.name for node in model.graph if any(plant.hits(node) for plant in refusing)]:
            raise EngineFailure("unsupported", "planted", tuple(refused[:1]))
        return PlantedEngine(self, model, options, self.plants)

    def load(self, plan, options, new_process=False):
        model = ir.from_proto(onnx.load_from_string(pickle.loads(plan[32:])))
        return PlantedEngine(self, model, options, (*self.plants, *self.after_loading))


class WeaklyTyped(PlantedRunner):
    """As TensorRT 8.6 may: with the FP16 flag, every node is narrow unless a constraint holds it to FP32."""

    def __init__(self, *plants):
        super().__init__(*plants)
        self.traits, self.asked = Traits("tensorrt", (8, 6, 0), ("weak",), 17, 17, times_kernels=True), []

    def build(self, model, options):
        self.asked.append((model, options))
        if options.numerics.narrows_by_flag:
            kept = options.flags.layer_precisions if options.flags.precision_constraints else {}
            model = retype(model, "fp16", {node.name for node in model.graph if kept.get(node.name) != "fp32"})
        return super().build(model, options)


def plan_of(model):
    return (
        b"ftrt".ljust(24, b"\0")
        + bytes([10, 1, 0, 0, 0, 0, 0, 0])
        + pickle.dumps(ir.to_proto(model).SerializeToString())
    )


class NoGpu(PlantedRunner):
    can_run, lack = False, "There is no GPU."

    def build(self, model, options):
        raise EngineFailure("unavailable", self.lack)

    def load(self, plan, options, new_process=False):
        raise EngineFailure("unavailable", self.lack)


def investigate(model, inputs, runner=None, out=None, **settings):
    with Investigation(Case.of({"model": model, "inputs": inputs, **settings}), out, runner or PlantedRunner()) as lab:
        return lab.finish()


def found(result):
    return result.verdict, result.stage, result.cause and result.cause.id
