"""Quantises a float model to FP8, which TensorRT takes only as Q/DQ nodes."""

from __future__ import annotations

from trtlab.base.number_formats import FP8
from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import InputError, NoReference
from trtlab.numerics.quantize.histograms import histograms_of
from trtlab.numerics.quantize.layers import layers_of, tensors_of
from trtlab.numerics.quantize.qdq import has_qdq, with_pairs
from trtlab.result import Note
from trtlab.subject.model import Model, Source
from trtlab.subject.subject import Subject

_NOTE = (
    "The model has no Q/DQ nodes, so trtlab added FP8 pairs before its products, scaled to the largest values on your "
    "inputs. Your quantiser's scales may differ: give its graph as --deployed."
)


def in_fp8(subject: Subject) -> Subject:
    """Returns the subject with FP8 pairs in its graph and the float model as its source, if its case asks for that.

    Raises InputError if the scales cannot be found.
    """
    model = subject.model
    if subject.case.precision != FP8.name or has_qdq(model.graph):
        return subject
    if model.source or subject.case.calibration:
        raise InputError("FP8 takes its scales from Q/DQ nodes. Give the quantised graph, or only the float model.")
    interpreter = Interpreter(model.graph)
    layers = layers_of(model.graph)
    try:
        histograms = histograms_of(interpreter, subject.samples, set(tensors_of(layers)))
    except NoReference as lack:
        raise InputError(f"{lack} So no FP8 scales can be found: give a graph with Q/DQ nodes.") from None
    scales = {name: histogram.peak / FP8.largest for name, histogram in histograms.items()}
    graph = with_pairs(model.graph, layers, scales, FP8)
    if not has_qdq(graph):
        raise InputError("The model has no matrix product or convolution that FP8 could apply to. Choose fp16.")
    dtypes = {name: array.dtype.name for name, array in subject.samples.first.items()}
    source = Source(dtypes, model.native.format, interpreter=None if model.torch else interpreter, notes=[Note(_NOTE)])
    return Subject(subject.deployment, Model(graph, model.torch, source), subject.samples)
