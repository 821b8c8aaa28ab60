"""Measures emulated engines against a float model, on as many of the samples as is quick."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from trtlab.base.tensors import Tensors, is_float
from trtlab.cpu.interpreter import Compute, Hook, Interpreter
from trtlab.errors import InputError
from trtlab.numerics import decisions
from trtlab.numerics.emulation import GraphFacts
from trtlab.numerics.measure import deviation, relative_norm
from trtlab.subject.dataset import Dataset, Run
from trtlab.tasks import goals
from trtlab.tasks.tally import Score

# Work is counted in values computed, so that the same case always gives the same answer.
_NODE_WORK = 30_000
_MEASURING_WORK = 10**8
_MOST_SAMPLES = 32


class Evaluator:
    """Measures a changed or quantised graph against the float model.

    Args:
        dataset: The float model's samples and metric.
        facts: What is known of the float model's graph.
    """

    def __init__(self, dataset: Dataset, facts: GraphFacts) -> None:
        self.dataset = dataset
        self.reference = facts.reference
        # After a choice a slight error looks huge, so there the scores before it are measured.
        scores = [name for node in facts.decisions for name in decisions.score_names(node)]
        self.wanted = [name for name in dict.fromkeys([*facts.dtypes, *scores]) if name not in facts.decided]
        self._expected: dict[int, Tensors] = {}

    @functools.cached_property
    def work(self) -> int:
        """How many values one run computes."""
        sizes = []

        def count(node: ir.Node, arguments: list[Any], compute: Compute) -> list[Any]:
            results = compute(arguments)
            sizes.append(_NODE_WORK + sum(getattr(array, "size", 0) for array in results))
            return results

        self._expected[0] = self.reference.run(self.dataset.samples.first, self.wanted, count)
        return max(1, sum(sizes))

    @functools.cached_property
    def samples(self) -> int:
        """How many samples are measured on."""
        return min(self.dataset.samples.given, _MOST_SAMPLES, max(2, _MEASURING_WORK // self.work))

    @property
    def metric(self) -> str:
        """What the page calls the case's metric."""
        return self.dataset.metric.words + ("" if self.dataset.labelled else " against the float model")

    @property
    def in_points(self) -> bool:
        """Whether the metric runs from 0 to 1."""
        return self.dataset.metric.is_share

    def change(self, before: float, after: float) -> str:
        """Returns how the metric changes, as part of a sentence."""
        if self._shown(before) == self._shown(after):
            return f"the {self.metric} stays at {self._shown(after)}"
        return f"the {self.metric} goes from {self._shown(before)} to {self._shown(after)}"

    def describe(self, run: Run) -> str:
        """Returns the metric of `run`, as part of a sentence."""
        plain = f", and {self._shown(self._in_float)} in float" if self.dataset.labelled else ""
        return f"the {self.metric} is {self._shown(self.score(run).value)}{plain}"

    def reaches(self, run: Run) -> bool:
        """Returns whether `run` meets the case's goal, as far as these samples tell."""
        if not self.dataset.has_metric_goal:
            return self.dataset.reaches(run, self.samples)
        return self._in_float - self.score(run).value <= self._leeway

    @functools.cached_property
    def _in_float(self) -> float:
        return self.score(self.reference.run).value

    @functools.cached_property
    def _leeway(self) -> float:
        """How much of the metric may be lost. The goal is for all samples, and these may be harder or easier."""
        best = self.dataset.measure(self.reference.run).value if self.dataset.labelled else self._in_float
        return best - goals.value_in(str(self.dataset.goal))

    def _shown(self, value: float) -> str:
        return f"{100 * value:.1f}" if self.in_points else f"{value:.4g}"

    def score(self, run: Callable[[Tensors], Tensors], samples: int | None = None) -> Score:
        """Returns the case's metric for `run`."""
        return self.dataset.measure(run, samples or self.samples)

    def error(self, hook: Hook) -> float:
        """Returns the relative error of the float model under `hook`."""
        runs = ((index, self.dataset.samples[index]) for index in range(self.samples))
        return _root_mean_square([self._error(index, self._run(self.reference, feeds, hook)) for index, feeds in runs])

    def metric_and_error(
        self, interpreter: Interpreter, hook: Hook | None, samples: int | None = None
    ) -> tuple[float, float]:
        """Returns the metric and the relative error of a graph that has the float model's names."""
        errors: list[float] = []

        def run(feeds: Tensors) -> Tensors:
            tensors = interpreter.run(feeds, list(dict.fromkeys([*interpreter.output_names, *self.wanted])), hook)
            errors.append(self._error(len(errors), tensors))
            return {name: tensors[name] for name in interpreter.output_names}

        return self.score(run, samples).value, _root_mean_square(errors)

    def _run(self, interpreter: Interpreter, feeds: Tensors, hook: Hook) -> Tensors:
        try:
            return interpreter.run(feeds, self.wanted, hook)
        except InputError:  # a ruined tensor may not even be valid for the next node
            return {}

    def _error(self, index: int, tensors: Tensors) -> float:
        if index not in self._expected:
            self._expected[index] = self.reference.run(self.dataset.samples[index], self.wanted)
        return relative_error(tensors, self._expected[index])


def relative_error(tensors: Tensors, expected: Tensors) -> float:
    """Returns the largest relative error of any float tensor. One that is missing or misshapen counts as 1."""
    largest = 0.0
    for name, right in expected.items():
        if not is_float(right):
            continue
        error = math.nan
        if name in tensors and tensors[name].shape == right.shape:
            error = relative_norm(deviation(tensors[name], right), right)
        largest = max(largest, error if math.isfinite(error) else 1.0)
    return largest


def _root_mean_square(errors: list[float]) -> float:
    return math.sqrt(sum(error**2 for error in errors) / max(1, len(errors)))
