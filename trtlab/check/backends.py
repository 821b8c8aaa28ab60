"""The backends that a case has, in the order of the chain."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from trtlab.base.tensors import Tensors
from trtlab.check.builds import Build
from trtlab.check.chain import Backend, computing, failing
from trtlab.check.conversion import judge_source
from trtlab.check.engine_file import engine_file_backend
from trtlab.check.source import Source
from trtlab.check.subject import Subject, TorchSide
from trtlab.errors import InputError, NoReference
from trtlab.feed.observed import Observed, Recorded
from trtlab.graph import walk
from trtlab.numerics.band import Band
from trtlab.targets.runner import EngineFailure


def backends_of(subject: Subject, builds: Sequence[Build]) -> list[Backend]:
    """Where PyTorch is the reference, the CPU cannot run the graph, and the chain starts at TensorRT."""
    found = []
    if not subject.torch_is_reference:
        found += _torch_backends(subject, subject.torch) if subject.torch else []
        if subject.source:
            found = _source_backends(subject, subject.source, found)
        found.append(_ort_backend(subject))
    # Beside the user's own outputs, an engine that is not built as theirs is has no say.
    theirs_are_here = bool(subject.case.observed)
    found += [replace(tensorrt_backend(build), advisory=theirs_are_here and build.stands_in) for build in builds]
    if subject.case.engine:
        found.append(engine_file_backend(subject, builds))
    if subject.case.observed:
        found.append(_observed_backend(subject))
    return found


def tensorrt_backend(build: Build) -> Backend:
    """A fresh engine of one installation."""
    compute = computing(lambda feeds: build.engine.run(feeds))
    return Backend("tensorrt", "tensorrt", build.label, compute, build.numerics, build)


def _torch_backends(subject: Subject, side: TorchSide) -> list[Backend]:
    import torch

    def in_fp64(feeds: Tensors) -> Tensors:
        try:
            return side.model.run(feeds, torch.float64)
        except InputError:  # a courtesy, which not every model allows
            raise EngineFailure("unavailable", "The model does not run this way.") from None

    wide = Backend("torch64", "pytorch", "PyTorch, FP64", computing(in_fp64), subject.native, advisory=True)
    if side.model is side.as_given:
        return [wide, Backend("torch", "export", "PyTorch", computing(side.model.run), subject.native)]
    return [
        wide,
        Backend("torch-train", "pytorch", "PyTorch, as given", computing(side.as_given.run), subject.native),
        Backend("torch", "export", "PyTorch, eval mode", computing(side.model.run), subject.native),
    ]


def _source_backends(subject: Subject, source: Source, torch: list[Backend]) -> list[Backend]:
    """The source is held against the deployed graph itself, so no export of trtlab's own stands between them."""

    def run(feeds: Tensors) -> Tensors:
        assert source.interpreter is not None
        try:
            return source.interpreter.run(source.typed(feeds))
        except NoReference as lack:
            raise EngineFailure("unavailable", str(lack)) from None

    judge = functools.partial(judge_source, subject)
    own = torch or [Backend("source", "conversion", "the source graph", computing(run), subject.native)]
    return [replace(item, stage="conversion" if item.stage == "export" else item.stage, judge=judge) for item in own]


def _ort_backend(subject: Subject) -> Backend:
    try:
        session = subject.session
    except EngineFailure as failure:
        return Backend("ort", "onnxruntime", "ONNX Runtime, optimised", failing(failure), subject.native)
    fell_back = "ONNX Runtime lists its CUDA provider but silently ran on the CPU. Check its CUDA and cuDNN."

    def compute(index: int, feeds: Tensors, band: Band) -> Recorded:
        try:
            return Recorded(session.run(feeds), notes=[fell_back] if session.fell_back else [])
        except EngineFailure as failure:  # its gaps are no fault of the model's way to TensorRT
            raise EngineFailure("unavailable", failure.message) from None

    label = f"ONNX Runtime, optimised ({'CUDA' if session.on_cuda else 'CPU'})"
    return Backend("ort", "onnxruntime", label, compute, replace(subject.native, tf32=session.on_cuda))


def _observed_backend(subject: Subject) -> Backend:
    samples = subject.samples
    counts = len(subject.graph.graph.outputs), len(samples)
    observed = Observed(subject.case, *counts, samples.first.keys(), subject.flags.io_formats, samples.files)

    def compute(index: int, feeds: Tensors, band: Band) -> Recorded:
        lists = [spec for spec in walk.output_specs(subject.graph) if spec.name in band.facts.listed]
        return observed.read(index, band.expected, band.facts.dtypes, lists)

    return Backend("observed", "caller", "your outputs (recorded)", compute, subject.shipped)
