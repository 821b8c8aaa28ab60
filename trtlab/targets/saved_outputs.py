"""Outputs that the user's own program saved to files."""

from __future__ import annotations

import functools

from trtlab.base.tensors import Tensors, shape_text
from trtlab.errors import InputError
from trtlab.feed.observed import Observed, Recorded
from trtlab.graph import walk
from trtlab.numerics.band import Band
from trtlab.subject.subject import Subject
from trtlab.targets.runner import EngineFailure
from trtlab.targets.target import Capability, Target


class SavedOutputs(Target):
    """The case's `observed` files. Raises InputError unless there is one set of them for each sample.

    A watched program may write anything that it makes of the outputs, so files that do not fit them are then skipped.
    """

    def __init__(self, subject: Subject) -> None:
        super().__init__("observed", "caller", "your outputs (recorded)", subject.reference.shipped)
        samples = subject.samples
        self.sample_count = samples.given
        self._outputs = walk.output_specs(subject.model.graph)
        formats = subject.deployment.flags_for(subject.model.inputs, self._outputs).io_formats
        inputs = samples.first.keys()
        dynamic = [spec.name for spec in self._outputs if spec.is_dynamic and subject.model.is_dynamic]
        self._is_watched = subject.deployment.capture is not None
        count = len(self._outputs)
        self._files = functools.cache(
            lambda: Observed(subject.case, count, samples.given, inputs, formats, samples.files, dynamic)
        )
        if not self._is_watched:
            self._files()

    @property
    def name(self) -> str:
        """What a sentence calls the engine that gave these outputs."""
        return "Your engine"

    @property
    def capabilities(self) -> Capability:
        """Nothing: the program that gave these outputs is out of reach."""
        return Capability.NONE

    def read(self, sample: int, feeds: Tensors, band: Band) -> Recorded:
        """Returns what was saved for that sample, under the names and shapes of the model's outputs."""
        lists = [spec for spec in self._outputs if spec.name in band.facts.listed]
        try:
            recorded = self._files().read(sample, band.expected, band.facts.dtypes, lists)
        except InputError as error:
            if self._is_watched:
                raise EngineFailure("unavailable", str(error)) from None
            raise
        for name, array in recorded.outputs.items():
            right = band.expected[name]
            if self._is_watched and array.size != right.size and name not in band.facts.listed:
                shapes = f"It has the shape {shape_text(array.shape)}, and the output has {shape_text(right.shape)}."
                raise EngineFailure("unavailable", f"{shapes} Save the output as the program reads it.")
        return recorded
