"""What a builder is given for a case: the graph and the options, for any numerics."""

from __future__ import annotations

import functools
from dataclasses import replace

import onnx_ir as ir

from trtlab.base.numerics import Numerics
from trtlab.graph import walk
from trtlab.subject.subject import Subject
from trtlab.targets.profile import profile_for, profiles_for
from trtlab.targets.runner import BuildOptions, Ranges


class BuildSettings:
    """The user's builder settings. All the builds of a case share one."""

    def __init__(self, subject: Subject) -> None:
        self.case = subject.case
        self.model = subject.model
        self.reference = subject.reference
        self.calibration = subject.calibration
        self._samples = subject.samples
        self._profile_cases = subject.deployment.profiles
        self._flags = subject.deployment.flags_for(self.model.inputs, walk.output_specs(self.model.graph))

    def graph_for(self, numerics: Numerics) -> ir.Model:
        """Returns the graph to build. Under strong typing, INT8 scales go into it as Q/DQ nodes."""
        if self.calibration and numerics.int8 and numerics.typing == "strong":
            return self.calibration.as_graph(numerics.format)
        return self.model.graph_for(numerics)

    def options(self, numerics: Numerics) -> BuildOptions:
        """Returns the options to build with."""
        case = self.case
        shapes, values = self._profile
        cache = self.calibration.cache.text() if self.calibration and numerics.int8 else ""
        flags = replace(self._flags, calibration=cache)
        return BuildOptions(
            numerics,
            case.workspace,
            case.optimization_level,
            shapes,
            values,
            timeout=case.timeout,
            flags=flags,
            profiles=self._several_profiles,
        )

    @functools.cached_property
    def _several_profiles(self) -> tuple[Ranges, ...]:
        if not self._profile_cases:
            return ()
        samples = map(self.model.graph_feeds, self._samples)
        return tuple(profiles_for(self._profile_cases, self.model.inputs, self._profile[0], samples))

    @functools.cached_property
    def _profile(self) -> tuple[Ranges, Ranges]:
        samples = map(self.model.graph_feeds, self._samples)
        # Shapes and shape tensors are all that a profile needs; without them, one sample says it all.
        has_integers = any(array.dtype.kind == "i" for array in self._samples.first.values())
        varies = self.model.is_dynamic or has_integers
        return profile_for(self.case, self.model.inputs, samples if varies else [next(samples)])
