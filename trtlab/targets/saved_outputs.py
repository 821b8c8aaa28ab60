"""Outputs that the user's own program saved to files."""

from __future__ import annotations

from trtlab.base.tensors import Tensors
from trtlab.feed.observed import Observed, Recorded
from trtlab.graph import walk
from trtlab.numerics.band import Band
from trtlab.subject.subject import Subject
from trtlab.targets.target import Capability, Target


class SavedOutputs(Target):
    """The case's `observed` files. Raises InputError unless there is one set of them for each sample."""

    def __init__(self, subject: Subject) -> None:
        super().__init__("observed", "caller", "your outputs (recorded)", subject.reference.shipped)
        samples = subject.samples
        self.sample_count = samples.given
        self._outputs = walk.output_specs(subject.model.graph)
        formats = subject.deployment.flags_for(subject.model.inputs, self._outputs).io_formats
        inputs = samples.first.keys()
        dynamic = [spec.name for spec in self._outputs if spec.is_dynamic and subject.model.is_dynamic]
        self._files = Observed(subject.case, len(self._outputs), samples.given, inputs, formats, samples.files, dynamic)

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
        return self._files.read(sample, band.expected, band.facts.dtypes, lists)
