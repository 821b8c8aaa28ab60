"""The right answer for any input, and the band around it for any number format."""

from __future__ import annotations

import functools

from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Tensors
from trtlab.case import Case
from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import NoReference
from trtlab.numerics.band import Band, Tolerance
from trtlab.numerics.conversion import HalfConversion, Quantizing
from trtlab.numerics.emulation import GraphEmulation, GraphFacts
from trtlab.numerics.quantize.emulation import Int8Emulation, Scheme
from trtlab.subject.model import Model
from trtlab.tasks.reading import keep_chosen


class Reference:
    """Makes the bands of one model. Those of the latest input share their work.

    Args:
        model: The model whose outputs are the right answer.
        first: The first sample, which shows whether the CPU can compute the graph.
        shipped: The numerics of the user's engine.
        case: Gives the outputs to judge, and any tolerance that takes the band's place.
    """

    def __init__(self, model: Model, first: Tensors, shipped: Numerics, case: Case) -> None:
        self._model = model
        self._first = first
        self._outputs = case.outputs
        self.shipped = shipped
        self.tolerance: Tolerance | None = None
        if case.atol is not None or case.rtol is not None:
            self.tolerance = Tolerance(case.atol or 0.0, case.rtol or 0.0)
        # The INT8 scales of a calibrated engine. They are found with this reference, so they are set afterwards.
        self.scheme: Scheme | None = None
        self._facts: dict[Numerics, GraphFacts] = {}
        self._latest_feeds: Tensors | None = None
        self._latest_bands: dict[GraphFacts, Band] = {}

    @functools.cached_property
    def lack(self) -> str | None:
        """Why the CPU cannot compute the graph, or None. Asking prepares the first sample's band."""
        try:
            self._graph_band(self._first, self.shipped.without_int8()).prepare()
        except NoReference as lack:
            return str(lack)
        return None

    @property
    def is_torch(self) -> bool:
        """Whether PyTorch gives the right answer, since the graph has an operator that only it can compute."""
        return self._model.torch is not None and self.lack is not None

    @property
    def is_missing(self) -> bool:
        """Whether neither the CPU nor PyTorch can give the right answer."""
        return self._model.torch is None and self.lack is not None

    @property
    def is_all_random(self) -> bool:
        """Whether every output depends on random numbers, so that none can be judged."""
        return not self.facts(self._model.native).dtypes

    @property
    def interpreter(self) -> Interpreter:
        """Runs the graph in FP32."""
        return self.facts(self._model.native).reference

    def facts(self, numerics: Numerics) -> GraphFacts:
        """Returns what emulation needs to know of the graph as such an engine computes it, apart from INT8 scales."""
        model = self._model
        numerics = numerics.without_int8()
        graph = model.graph_for(numerics)
        is_unchanged = graph is model.graph and not numerics.narrows_by_flag
        key = model.native if is_unchanged else numerics.without_tf32()
        if key not in self._facts:
            # A graph that was only widened computes what the reference does.
            original = None if numerics.format == "fp32" else model.graph
            self._facts[key] = GraphFacts.of(graph, numerics, original)
            keep_chosen(self._facts[key], self._outputs)
        return self._facts[key]

    def expected(self, feeds: Tensors) -> Tensors:
        """Returns the right outputs for an input."""
        return self.band(feeds, self.shipped).expected

    def band(self, feeds: Tensors, numerics: Numerics) -> Band:
        """Returns the band of an engine with those numerics, on one input."""
        if self.is_torch:
            return self.band_of(self.facts(numerics), feeds, numerics)
        return self._graph_band(feeds, numerics)

    def band_of(self, facts: GraphFacts, feeds: Tensors, numerics: Numerics) -> Band:
        """Returns the band of a graph that was made from the model, such as a candidate for a fix."""
        if self._model.torch and self.is_torch:
            from trtlab.numerics.torch_emulation import TorchEmulation

            emulation = TorchEmulation(self._model.torch.model, feeds, facts.precision)
            keep_chosen(emulation.facts, self._outputs)
            return Band(emulation, numerics, self.tolerance)
        keep_chosen(facts, self._outputs)
        return self._emulated_band(facts, feeds, numerics)

    def source_band(self, feeds: Tensors) -> Band:
        """Returns the band that the graph's source is held against, which allows for a converter's rounding."""
        model = self._model
        if model.source and not self.tolerance:
            if model.adds_quantizer:
                return Band(Quantizing(self.facts(model.native), feeds), model.native)
            if model.native.format != "fp32":
                return Band(HalfConversion(self.facts(model.native), feeds), model.native)
        return self.band(feeds, model.native)

    def _graph_band(self, feeds: Tensors, numerics: Numerics) -> Band:
        if feeds is not self._latest_feeds:
            self._latest_feeds = feeds
            self._latest_bands = {}
        facts = self.facts(numerics)
        if facts not in self._latest_bands:
            self._latest_bands[facts] = self._emulated_band(facts, feeds, numerics)
        return self._latest_bands[facts].under(numerics)

    def _emulated_band(self, facts: GraphFacts, feeds: Tensors, numerics: Numerics) -> Band:
        if self.scheme:
            return Band(Int8Emulation(facts, feeds, self.scheme), numerics, self.tolerance)
        return Band(GraphEmulation(facts, feeds), numerics, self.tolerance)
