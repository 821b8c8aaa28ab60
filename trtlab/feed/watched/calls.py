"""Picks the model's calls from a capture, and says what the capture leaves unchecked."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtlab.base.files import file_digest
from trtlab.base.tensors import Spec, Tensors, cast, dtype_named, is_float, shape_text
from trtlab.formats.capture import Call, Capture, Engine
from trtlab.result import Note


@dataclass(frozen=True)
class Interface:
    """What a call must take and give to be one of the model's."""

    inputs: Sequence[Spec]
    # Empty for a PyTorch model, whose engine may call its tensors anything.
    outputs: Collection[str] = ()
    optional: Collection[str] = ()
    # For inputs whose type the model does not say.
    float_type: str = "float32"
    # The ONNX file, which a session of ONNX Runtime may have loaded.
    file: Path | None = None


class ModelCalls:
    """The calls of a capture that ran the model, in their order."""

    def __init__(self, capture: Capture, interface: Interface) -> None:
        self.capture = capture
        self._interface = interface
        fitting = [call for call in capture.calls if self._input_names(call)]
        # Another model may take and give the same tensors.
        self.records = [call for call in fitting if self.is_model_file(call.engine)] or fitting

    def __len__(self) -> int:
        return len(self.records)

    def inputs(self, index: int) -> Tensors:
        """Returns what a call got, in the names and types of the model's inputs."""
        call = self.records[index]
        given = dict(zip(self._input_names(call), call.of_role("input"), strict=True))
        specs = [spec for spec in self._interface.inputs if spec.name in given]
        return {spec.name: self._typed(self.capture.array(given[spec.name]), spec) for spec in specs}

    def outputs(self, index: int) -> Tensors:
        """Returns what a call gave, under the engine's names. An output without a name is under its number."""
        tensors = self.records[index].of_role("output")
        return {tensor.name or str(place): self.capture.array(tensor) for place, tensor in enumerate(tensors)}

    def is_model_file(self, engine: Engine) -> bool:
        """Returns whether the engine is a session that loaded the model's own file."""
        file = self._interface.file
        if not (file and engine.bytes == file.stat().st_size):
            return False
        return engine.sha256 is None or engine.sha256 == self._digest

    @functools.cached_property
    def _digest(self) -> str | None:
        return file_digest(self._interface.file) if self._interface.file else None

    @property
    def has_several_engines(self) -> bool:
        """Whether the calls are of engines that may be different models."""
        engines = {call.engine for call in self.records}
        return len({engine.sha256 or engine.bytes or engine.id for engine in engines}) > 1

    @property
    def is_limited(self) -> bool:
        """Whether the program made further calls of the model that were not recorded."""
        return any(call.engine.id in self.capture.limited for call in self.records)

    def gaps(self) -> Iterator[Note]:
        """Yields each reason why the program cannot pass on these calls alone."""
        capture = self.capture
        others = {call.engine.id for call in self._others()}
        if any(self.is_model_file(call.engine) for call in self.records):
            others |= {
                call.engine.id for call in capture.calls if call.engine.bytes and not self.is_model_file(call.engine)
            }
        others -= {call.engine.id for call in self.records}
        missed = [call for call in capture.calls if call.problem and call.engine.id not in others]
        for (failed, problem), count in Counter((call.failed, call.problem) for call in missed).items():
            first = next(call for call in missed if call.problem == problem)
            what = "failed" if failed else "could not be watched"
            yield Note(f"{_calls(count)} of the program {what}.", f"At {site_of(first)}: {problem}.")
        if not self.records and not missed:
            yield self._why_none()
        if capture.is_cut_off:
            yield Note("The capture ends in the middle of a call. If it was copied, copy it again.")
        if capture.exit and capture.exit.status and not capture.exit.interrupted:
            status = capture.exit.status
            how = f"with status {status}" if status > 0 else f"by signal {-status}"
            yield Note(f"The program ended {how}.")

    def notes(self) -> Iterator[str]:
        """Yields what the reader should know of the calls."""
        if self.is_limited:
            yield (f"Only the first {_calls(len(self))} of the model were recorded. --calls sets how many.")
        if self.records and (others := self._others()):
            yield (f"{_calls(len(others))} of other models, or with other shapes, were left out.")
        for engine in dict.fromkeys(call.engine for call in self.records):
            if engine.providers and (lost := [name for name in engine.asked_for if name not in engine.providers]):
                yield (
                    f"The program asked for {' and '.join(lost)}, but ONNX Runtime fell back to "
                    f"{engine.providers[0]}. Check that provider's installation."
                )
            if len(engine.providers) > 1:
                yield f"ONNX Runtime gives any node that {engine.providers[0]} refuses to a later provider, silently."

    def _others(self) -> list[Call]:
        own = {call.id for call in self.records}
        return [call for call in self.capture.calls if not call.problem and call.id not in own]

    def _why_none(self) -> Note:
        others = self._others()
        if not others:
            return Note(
                "The program made no call of TensorRT, ONNX Runtime or Torch-TensorRT that the recorder saw. "
                "A C++ program needs trtlab_record.h, and one on another machine or in a container needs "
                "trtlab_record.py there: `trtlab recorder` writes both."
            )
        got = ", ".join(f"{item.name} ({shape_text(item.shape)})".strip() for item in others[0].of_role("input"))
        gave = ", ".join(item.name for item in others[0].of_role("output"))
        takes = ", ".join(f"{spec.name} ({shape_text(spec.shape)})" for spec in self._interface.inputs)
        return Note(
            "None of the program's calls fits this model. Give the model that its engine was built from.",
            f"Its first call takes {got} and gives {gave}; the model takes {takes}.",
        )

    def _input_names(self, call: Call) -> list[str]:
        """Returns the model's name for each input of a call, or nothing if the call is not one of the model."""
        interface = self._interface
        specs = {spec.name: spec for spec in interface.inputs}
        tensors = call.of_role("input")
        names = [tensor.name for tensor in tensors]
        if not interface.outputs and not specs.keys() >= set(filter(None, names)):
            names = [""] * len(names)
        free = (name for name in specs if name not in names)
        named = [name or next(free, "") for name in names]
        if not specs.keys() - set(interface.optional) <= set(named) <= specs.keys():
            return []
        if not all(specs[name].admits(tensor.shape) for name, tensor in zip(named, tensors, strict=True)):
            return []
        outputs = {tensor.name for tensor in call.of_role("output")}
        if interface.outputs and all(outputs) and outputs.isdisjoint(interface.outputs):
            return []
        return named

    def _typed(self, array: np.ndarray, spec: Spec) -> np.ndarray:
        """An engine may take FP16 for FP32, and up to TensorRT 8 it takes int32 for int64."""
        dtype = spec.dtype or (self._interface.float_type if is_float(array) else array.dtype.name)
        return cast(array, dtype_named(dtype))


def site_of(call: Call) -> str:
    """Returns the name of the file that made a call, without its folders, and the line."""
    name = call.file.replace("\\", "/").rpartition("/")[2]
    return f"{name}:{call.line}" if name else "an unknown line"


def _calls(count: int) -> str:
    return "1 call" if count == 1 else f"{count} calls"
