"""What quantising costs a model, apart from anything that TensorRT does, and which layers it is lost in."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from trtlab.base.number_formats import INT8
from trtlab.base.tensors import Tensors
from trtlab.cpu.interpreter import Hook, Interpreter
from trtlab.formats.calibration_cache import Cache
from trtlab.graph import walk
from trtlab.numerics.quantize import qdq
from trtlab.numerics.quantize.hints import hint
from trtlab.numerics.quantize.histograms import Histogram, histograms_of
from trtlab.numerics.quantize.layers import Quantizer, tensors_of
from trtlab.numerics.quantize.ranking import Cost, costliest
from trtlab.result import LayerCost, Note, QuantizationLoss, TensorRange
from trtlab.subject.calibration import Calibration
from trtlab.subject.evaluator import Evaluator, relative_error
from trtlab.subject.subject import Subject

# How many layers are listed, how many tensors are drawn, and in how many bins.
_LISTED = 10
_DRAWN = 6
_BINS = 48
# Limits of the ranking: in values computed, and in runs.
_RANKING_WORK = 4 * 10**9
_LEAST_RUNS = 36
_MOST_RUNS = 400
# A tensor is drawn if this share of it is clipped, or if it reaches no more than this share of its range.
_CLIPPED = 0.01
_UNDERUSED = 0.2


class Quantization(ABC):
    """A quantised model beside the same in float. `units` are what can be left in float, each with its node."""

    units: dict[str, ir.Node]
    interpreter: Interpreter
    evaluator: Evaluator

    @abstractmethod
    def hook(self, names: Collection[str]) -> Hook:
        """Returns a hook under which only those units are quantised."""

    @abstractmethod
    def loss(self, feeds: Tensors, outputs: Tensors) -> QuantizationLoss:
        """Returns the loss in full, for the page. `outputs` are an engine's on `feeds`, if there are any."""

    @property
    @abstractmethod
    def cost(self) -> Note | None:
        """What quantising costs, for the summary. None if the chain shows that already."""

    @property
    def is_sound(self) -> bool:
        """Whether the scales are known to fit the case's inputs."""
        return False

    def run(self, feeds: Tensors, in_float: Collection[str] = ()) -> Tensors:
        """Returns the outputs with all units quantised but those `in_float`."""
        return self.interpreter.run(feeds, hook=self.hook(self.units.keys() - set(in_float)))

    def meets_goal(self, in_float: Collection[str] = ()) -> bool:
        """Returns whether the model meets the case's goal with all units quantised but those `in_float`."""
        return self.evaluator.reaches(lambda feeds: self.run(feeds, in_float))

    @functools.cached_property
    def ranked(self) -> dict[tuple[str, ...], Cost]:
        """All units, the costliest first. Those that cost little may stand in groups."""
        evaluator = self.evaluator
        runs = max(_LEAST_RUNS, min(_MOST_RUNS, _RANKING_WORK // evaluator.work))
        samples = max(1, min(evaluator.samples, runs // max(1, len(self.units))))
        plain = evaluator.metric_and_error(self.interpreter, self.hook(()), samples)[0]

        def cost(names: Sequence[str]) -> Cost:
            value, error = evaluator.metric_and_error(self.interpreter, self.hook(names), samples)
            return Cost(round(plain - value, 4), error)

        return costliest(list(self.units), cost, runs)

    @functools.cached_property
    def _float_metric(self) -> float:
        """The metric with no unit quantised."""
        return self.evaluator.metric_and_error(self.interpreter, self.hook(()))[0]

    @functools.cached_property
    def _quantized(self) -> tuple[float, float]:
        """The metric and the relative error with all units quantised."""
        return self.evaluator.metric_and_error(self.interpreter, self.hook(self.units))

    def _kind(self, name: str) -> str:
        return self.units[name].op_type

    def _loss(self, engine: float | None, values: dict[str, float], ranges: list[TensorRange]) -> QuantizationLoss:
        alone = [(group[0], cost) for group, cost in self.ranked.items() if len(group) == 1][:_LISTED]
        layers = [LayerCost(walk.name_of(self.units[name]), self._kind(name), *cost) for name, cost in alone]
        pairs = {name: cost.error for name, cost in alone if isinstance(self, ByPairs)}
        _, own = self._quantized
        evaluator = self.evaluator
        return QuantizationLoss(
            own, engine, pairs, evaluator.metric, evaluator.samples, values, layers, ranges, evaluator.in_points
        )


class ByScales(Quantization):
    """A float graph that is calibrated."""

    def __init__(self, graph: ir.Model, calibration: Calibration, cache: Cache) -> None:
        self._calibration = calibration
        self.cache = cache
        self.evaluator = calibration.evaluator
        self.units = {walk.name_of(node): node for node in graph.graph if node.name in calibration.layers}
        self.units = {name: node for name, node in self.units.items() if calibration.layers[name].reads}
        self.interpreter = self.evaluator.reference

    def hook(self, names: Collection[str]) -> Hook:
        """Returns a hook under which only those layers are quantised."""
        return Quantizer(self._calibration.layers, self.cache.scales).without(self.units.keys() - set(names))

    @property
    def is_sound(self) -> bool:
        """Whether the scales fit the case's inputs."""
        return self._calibration.is_sound(self.cache)

    @property
    def cost(self) -> Note:
        """What the scales cost in emulation."""
        metric, _ = self._quantized
        words = f"Emulated on the CPU with every layer in INT8, {self.evaluator.change(self._float_metric, metric)}."
        if self.is_sound:
            return Note(words)
        inputs = [walk.name_of(value) for value in self.interpreter.model.graph.inputs]
        why = hint(self.cache.scales, self._calibration.histograms, inputs)
        return Note(f"But the calibration does not fit these inputs. {words} {why}".strip())

    def loss(self, feeds: Tensors, outputs: Tensors) -> QuantizationLoss:
        """Returns the loss, with what either method would give on the case's inputs."""
        calibration = self._calibration
        values = {"float": self._float_metric}
        if calibration.is_stated:
            values["your calibration"], _ = self._quantized
        for cache in calibration.fresh:
            values[f"{cache.method} on these inputs"] = self.evaluator.score(calibration.emulated(cache)).value
        scales = self.cache.scales
        limits = {name: scales[name] * INT8.largest for name in tensors_of(calibration.layers) if name in scales}
        engine = relative_error(outputs, self.run(feeds)) if outputs else None
        return self._loss(engine, values, _misfits(limits, calibration.histograms))


class ByPairs(Quantization):
    """A graph with Q/DQ nodes. In float it is the same graph without the pairs."""

    def __init__(self, subject: Subject, graph: ir.Model) -> None:
        self.graph = graph
        self._pairs = qdq.pairs_in(graph)
        self._has_float_source = subject.model.adds_quantizer
        self.units = {name: qdq.source_of(node) for name, node in self._pairs.items()}
        self.plain = qdq.without_pairs(graph, self._pairs)
        self.interpreter = Interpreter(graph)
        in_float = subject.with_graph(self.plain)
        self.evaluator = Evaluator(in_float.dataset, in_float.reference.facts(in_float.model.native))

    def hook(self, names: Collection[str]) -> Hook:
        """Returns a hook under which only those pairs quantise."""
        return qdq.bypassing([node for name, node in self._pairs.items() if name not in names])

    def _kind(self, name: str) -> str:
        of_weights = walk.constant(self._pairs[name].inputs[0]) is not None
        return super()._kind(name) + (", its weights" if of_weights else "")

    @property
    def cost(self) -> Note | None:
        """The loss against the graph without its pairs: an engine can be faithful to a ruined model."""
        if self._has_float_source:
            return None
        metric, error = self._quantized
        stays = ", and with its weights as they are stored" if qdq.stores_integers(self.plain) else ""
        return Note(
            f"The reference is quantised itself. Against the same graph without its Q/DQ pairs{stays}, its relative "
            f"error is {error:.2g}, and {self.evaluator.change(self._float_metric, metric)}."
        )

    def loss(self, feeds: Tensors, outputs: Tensors) -> QuantizationLoss:
        """Returns the loss, with the tensors that the costliest pairs quantise."""
        metric, _ = self._quantized
        worst = [self._pairs[group[0]] for group in self.ranked if len(group) == 1][:_LISTED]
        limits = {}
        for node in worst:
            limit = qdq.limit_of(node)
            if node.inputs[0] and limit:
                limits[walk.name_of(node.inputs[0])] = limit
        samples = (self.evaluator.dataset.samples[index] for index in range(self.evaluator.samples))
        ranges = _misfits(limits, histograms_of(self.evaluator.reference, samples, limits))
        engine = relative_error(outputs, self.run(feeds)) if outputs else None
        return self._loss(engine, {"without the Q/DQ pairs": self._float_metric, "with them": metric}, ranges)


def quantization_of(subject: Subject) -> Quantization | None:
    """Returns how the model is quantised, or None if it is not or the CPU cannot run it."""
    graph = subject.model.graph
    if not (subject.calibration or qdq.pairs_in(graph)) or subject.reference.lack:
        return None
    if subject.calibration:
        return ByScales(graph, subject.calibration, subject.calibration.cache)
    source = subject.model.source
    if source and source.interpreter:
        graph = qdq.with_float_weights(graph, source.interpreter.model)
    return ByPairs(subject, graph)


def _misfits(limits: dict[str, float], histograms: dict[str, Histogram]) -> list[TensorRange]:
    """Returns the tensors that are clipped or use few steps: the first, where the trouble starts, then the worst."""
    found = [_range(name, limit, histograms[name]) for name, limit in limits.items() if name in histograms]
    found = [item for item in found if item.clipped > _CLIPPED or item.peak < _UNDERUSED * item.limit]
    return [*found[:1], *sorted(found[1:], key=lambda item: -abs(math.log(item.peak / item.limit)))][:_DRAWN]


def _range(name: str, limit: float, histogram: Histogram) -> TensorRange:
    shares = np.diff(histogram.share_below(np.linspace(0, histogram.peak, _BINS + 1)))
    clipped = 1 - float(histogram.share_below(limit)) if histogram.peak > 1.01 * limit else 0.0
    return TensorRange(name, limit, histogram.peak, clipped, [float(f"{share:.3g}") for share in shares])
