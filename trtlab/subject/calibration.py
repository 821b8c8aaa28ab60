"""A case's INT8 scales, and how they compare with those that its own samples give."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.files import is_file
from trtlab.base.parsers import Source
from trtlab.base.progress import counted
from trtlab.base.tensors import Tensors
from trtlab.errors import InputError
from trtlab.feed.deployment import Deployment
from trtlab.feed.inputs import Samples
from trtlab.formats import image
from trtlab.formats.calibration_cache import ENTROPY, MIN_MAX, Cache, parse_cache, read_cache
from trtlab.graph import walk
from trtlab.graph.retype import precision_of, retype
from trtlab.numerics.quantize.histograms import Histogram, calibrated, histograms_of
from trtlab.numerics.quantize.layers import Quantizer, Scales, layers_of, tensors_of
from trtlab.numerics.quantize.qdq import with_pairs
from trtlab.result import Note
from trtlab.subject.dataset import Dataset
from trtlab.subject.evaluator import Evaluator
from trtlab.subject.model import Model
from trtlab.subject.reference import Reference

# The most samples that are calibrated on: of the case's inputs, and of a folder that is meant for it.
_OWN_SAMPLES = 32
_GIVEN_SAMPLES = 512


class Calibration:
    """The scales that a float graph is run in INT8 with. Only the user's cache is read at once.

    Raises InputError for a cache that cannot be read or is of another model.
    """

    def __init__(
        self,
        deployment: Deployment,
        model: Model,
        inputs: Samples,
        reference: Reference,
        dataset: Callable[[], Dataset],
    ) -> None:
        self._command = deployment.command
        self._model = model
        self._inputs = inputs
        self._reference = reference
        self._dataset = dataset
        self.layers = layers_of(model.graph)
        self._errors: dict[str, float] = {}
        self._graphs: dict[str, ir.Model] = {}
        # The cache that TensorRT's own calibrator made, where the user has none.
        self.by_tensorrt: Cache | None = None
        case = deployment.case
        named = self._command.cache
        path = None
        if case.calibration:
            path = Path(case.calibration)
        elif named and is_file(named):
            path = Path(named)
        # The user's own cache, or else their calibration samples.
        self.given: Cache | None = None
        self._samples: Samples | None = None
        if path and _holds_samples(path):
            sources = (Source(None, str(path)),)
            self._samples = Samples(replace(case, inputs=sources), model.inputs, loose_names=bool(model.torch))
        elif path:
            self.given = read_cache(path)
            self._check_names(path, self.given)
        elif self._command.flags.calibration:  # a kit was built with it
            self.given = parse_cache(self._command.flags.calibration)

    @property
    def first_input(self) -> Tensors:
        """The case's first sample, as the graph takes it."""
        return self._model.graph_feeds(self._inputs.first)

    @property
    def is_stated(self) -> bool:
        """Whether the user said how they calibrate."""
        return self.given is not None or self._samples is not None

    @property
    def cache(self) -> Cache:
        """The cache that engines are built with."""
        return self.given or self.by_tensorrt or self.possible[0]

    @functools.cached_property
    def possible(self) -> list[Cache]:
        """The caches that the user's engine may have: their own, or what either method makes of their samples."""
        if self.given:
            return [self.given]
        if self._samples is None:
            return self.fresh
        return self._calibrated(histograms_of(self._reference.interpreter, self.batches()))

    @functools.cached_property
    def histograms(self) -> dict[str, Histogram]:
        """The magnitudes of each tensor over the case's inputs."""
        return histograms_of(self._reference.interpreter, self.batches(own=True))

    @functools.cached_property
    def fresh(self) -> list[Cache]:
        """A cache made from the case's inputs by each method, the better first."""
        return self._calibrated(self.histograms)

    @functools.cached_property
    def candidates(self) -> list[Cache]:
        """The cache that engines are built with, and the others that the user's engine may have."""
        return [self.cache, *(cache for cache in self.possible if cache is not self.cache)]

    @functools.cached_property
    def scale_sets(self) -> list[Scales]:
        """The scales that the band is made of: the user's or, if they are to blame for a loss, the fresh ones."""
        sound = [cache for cache in self.candidates if self.is_sound(cache)]
        return [cache.scales for cache in sound or self.fresh[:1]]

    @functools.cached_property
    def is_exact(self) -> bool:
        """Whether the band is made of the user's own cache, which every engine of the case was built with."""
        return self.given is not None and self.is_sound(self.given)

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        """Measures emulated engines against the float model."""
        return Evaluator(self._dataset(), self._reference.facts(self._model.native))

    def emulated(self, cache: Cache) -> Callable[[Tensors], Tensors]:
        """Returns an emulated engine that runs in INT8 every layer for which `cache` has scales."""
        reference = self._reference.interpreter
        return lambda feeds: reference.run(feeds, hook=Quantizer(self.layers, cache.scales))

    def error_of(self, cache: Cache) -> float:
        """Returns the relative error of an engine that is emulated with `cache`."""
        key = cache.text()
        if key not in self._errors:
            self._errors[key] = self.evaluator.error(Quantizer(self.layers, cache.scales))
        return self._errors[key]

    def is_sound(self, cache: Cache) -> bool:
        """Returns whether calibrating on the case's inputs would gain too little over `cache` to matter."""
        best = self.fresh[0]
        error = self.error_of(cache)
        if error <= thresholds.BAD_SCALES_FACTOR * self.error_of(best):
            return True
        alike = next((other for other in self.fresh if other.method == cache.method), best)
        if error > max(thresholds.BAD_SCALES_ERROR, thresholds.BAD_SCALES_FACTOR * self.error_of(alike)):
            return False
        gain = self.evaluator.score(self.emulated(best)).value - self.evaluator.score(self.emulated(cache)).value
        return gain < thresholds.BAD_SCALES_METRIC_LOSS

    @property
    def fair_cost(self) -> str:
        """Why outputs inside the band are no fault."""
        scales = "your scales" if self.given and self.is_sound(self.given) else "a sound calibration"
        return (
            f"This is the fair cost of INT8, which keeps 255 steps of each tensor: emulating {scales} on the CPU "
            "gives errors of this size. To lose less, keep the costliest layers in float, with --fix and --target."
        )

    def as_read(self, cache: Cache) -> Cache:
        """Returns `cache` under a header that the user's calibrator accepts. trtexec takes only entropy's."""
        if self.given and not self._command.cache:
            return replace(self.given, scales=cache.scales)
        return replace(cache, algorithm=ENTROPY)

    @property
    def is_dropped(self) -> bool:
        """Whether the user's trtexec ignores their cache, and calibrates on random numbers."""
        return bool(self.given and self.given.algorithm != ENTROPY and self._command.cache)

    def as_graph(self, precision: str, cache: Cache | None = None, in_float: Sequence[str] = ()) -> ir.Model:
        """Returns the graph in `precision` with the scales as Q/DQ nodes, but for the layers `in_float`."""
        graph = self._model.graph
        is_usual = cache is None and not in_float
        if is_usual and precision in self._graphs:
            return self._graphs[precision]
        layers = {name: layer for name, layer in self.layers.items() if name not in in_float}
        paired = with_pairs(graph, layers, (cache or self.cache).scales)
        if precision != precision_of(graph):
            paired = retype(paired, precision)
        return self._graphs.setdefault(precision, paired) if is_usual else paired

    @property
    def notes(self) -> list[Note]:
        """Notes on where the scales come from, and on what the builder will make of them."""
        command = self._command
        found = []
        if self.given:
            lacking = [name for name in tensors_of(self.layers) if name not in self.given.scales]
            if lacking:
                words = f"Your cache has no scale for {len(lacking)} tensors, so the layers around them stay in float."
                found.append(Note(words, f"The first is {lacking[0]}."))
        else:
            who = "TensorRT's calibrator" if self.by_tensorrt else "trtlab"
            source = "your calibration samples" if self._samples else "the inputs"
            advice = "If you have a cache, give it as --calibration to have your own scales judged."
            found.append(Note(f"The INT8 scales were made by {who} from {source}, by {self.cache.method}. {advice}"))
        if self.is_dropped:
            found.append(Note(f"trtexec ignores a cache unless its first line ends in {ENTROPY}. Change yours so."))
        if command.cache and not self.is_stated:
            found.append(Note("The cache that trtexec's --calib names is not here.", f"It is {command.cache}."))
        elif command.quantizes and not self.is_stated:
            found.append(Note("Without --calib, trtexec makes its scales up, and its engine is good only for timing."))
        return found

    def _check_names(self, path: Path, cache: Cache) -> None:
        """Raises InputError if the cache has no scale for any inner tensor of this graph."""
        ends = {walk.name_of(value) for value in [*self._model.graph.graph.inputs, *self._model.graph.graph.outputs]}
        inner = [name for name in tensors_of(self.layers) if name not in ends] or tensors_of(self.layers)
        if inner and not cache.scales.keys() & inner:
            raise InputError(
                f"{path} is of another graph: it has no scale for {inner[0]} or any other inner tensor of this one. "
                "TensorRT would keep every layer in float. Give the ONNX file that it was calibrated on, or "
                "delete the cache and calibrate again."
            )

    def _calibrated(self, histograms: dict[str, Histogram]) -> list[Cache]:
        return sorted((calibrated(histograms, algorithm) for algorithm in (MIN_MAX, ENTROPY)), key=self.error_of)

    def batches(self, own: bool = False, most: int = _GIVEN_SAMPLES) -> Iterator[Tensors]:
        """Yields up to `most` of the calibration samples or, with `own`, of the inputs, evenly spread."""
        samples = self._inputs if own or self._samples is None else self._samples
        most = min(most, len(samples), _GIVEN_SAMPLES if samples is self._samples else _OWN_SAMPLES)
        places = np.linspace(0, len(samples) - 1, most).round().astype(int).tolist()
        return (self._model.graph_feeds(samples[place]) for place in counted(places, "calibrating"))


def _holds_samples(path: Path) -> bool:
    """Returns whether the path is of samples, and not of a cache, which may end in .txt, .bin or anything else."""
    return path.is_dir() or path.suffix.lower() in (".npy", ".npz", ".pt", ".pth", ".pb", *image.SUFFIXES)
