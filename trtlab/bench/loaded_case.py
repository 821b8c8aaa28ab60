"""What a bench works on: a graph with its samples and TensorRTs, and the ways to derive one from another."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from trtlab.base import parsers
from trtlab.base.files import check_exists
from trtlab.base.tensors import Tensors
from trtlab.case import Case, parse_settings
from trtlab.check.trial import Trial, run_trial
from trtlab.diagnose.search.probe import Prober
from trtlab.errors import ExportError, InputError
from trtlab.feed.deployment import Deployment
from trtlab.feed.inputs import Samples
from trtlab.graph import cut, walk
from trtlab.subject.load import load_subject
from trtlab.subject.model import Model
from trtlab.subject.subject import Subject
from trtlab.targets.build import Build
from trtlab.targets.installations import builds_for
from trtlab.targets.lineup import targets_of
from trtlab.targets.runner import Runner
from trtlab.targets.target import Capability, Target
from trtlab.targets.tensorrt.choose import runners_for
from trtlab.targets.tensorrt.idle import Idle

# Settings that hold for any piece of a graph, those that hold for the whole, and those that choose the TensorRT.
_BUILDER = ("precision", "calibration", "typing", "tf32", "workspace", "optimization_level", "timeout", "atol", "rtol")
_PROFILE = ("min_shapes", "opt_shapes", "max_shapes")
_INSTALLATION = ("via", "library", "plugins", "gpu_memory", "allow_host_code")


class LoadedCase:
    """A graph with its samples, and a build of it for each TensorRT.

    `given` is the case as the user stated it, before trtexec's flags completed it. `is_altered` says that the graph
    is a piece or was edited, so that loading that case again would not give it.
    """

    def __init__(self, given: Case, subject: Subject, builds: Sequence[Build], is_altered: bool = False) -> None:
        self.given = given
        self.subject = subject
        self.builds = builds
        self.is_altered = is_altered

    @functools.cached_property
    def targets(self) -> dict[str, Target]:
        """All targets by their id, also those that cannot run here."""
        return {target.id: target for target in targets_of(self.subject, self.builds)}

    def feeds(self, inputs: Any) -> tuple[int | None, Tensors]:
        """Returns the sample's number, or None for an input of the user's own, and its arrays."""
        samples = self.subject.samples
        if inputs is None or isinstance(inputs, int | np.integer):
            index = int(inputs or 0)
            if index not in range(len(samples)):
                raise InputError(f"There is no sample {index}. Choose from 0 to {len(samples) - 1}.")
            return index, samples[index]
        sources = parse_settings({"inputs": inputs}).get("inputs")
        if not sources:
            raise InputError("That input is empty. Give an array, a dict of them, a file or a sample's number.")
        # Files are read as the case reads its own. Arrays are already what the model gets.
        files = [Path(source.value).expanduser() for source in sources if isinstance(source.value, str)]
        for path in files:
            check_exists(path)
        case = replace(self.subject.case if files else Case(), inputs=sources).relative_to(Path())
        own = Samples(case, self.subject.model.inputs, loose_names=True)
        if len(own) > 1:
            raise InputError(f"That is {len(own)} samples, and a run takes one. Give them one by one.")
        return None, samples.first | own.first

    def trial(self, target: Target, sample: int | None, feeds: Tensors) -> Trial:
        """Runs the target on that input, and judges its outputs. Raises InputError if it gives none."""
        build = target.build
        if build and not target.can(Capability.RUN_AGAIN):
            raise InputError(f"{build.runner.lack} Run this on a GPU, or reach one with --via.")
        if sample is None and not target.can(Capability.RUN_AGAIN):
            raise InputError("Your outputs were recorded for the case's samples. Give a sample's number.")
        trial = run_trial(target, self.subject.reference, feeds, sample or 0)
        if build and trial.failure and trial.failure.kind == "unavailable":  # the engine ended with its process
            build.forget()
            del self.targets
            trial = run_trial(self.targets[target.id], self.subject.reference, feeds, sample or 0)
        if trial.failure:
            raise InputError(f"{target.label} gives no output ({trial.failure.kind}). {trial.failure.message}")
        return trial

    def with_settings(self, changes: Mapping[str, Any]) -> LoadedCase:
        """Returns the case with those settings changed. The model is loaded again unless all are the builder's."""
        parsed = parse_settings(changes)
        subject = self.subject
        given = self.given.with_settings(parsed)
        given._check()
        if self.is_altered and parsed.keys() - {*_BUILDER, *_PROFILE}:
            raise InputError("Only the builder's settings apply to a piece or an edited graph. Rebuild before that.")
        if parsed.keys() <= {*_BUILDER, *_PROFILE}:
            deployment = replace(subject.deployment, case=replace(subject.case, **parsed))
            subject = Subject(deployment, subject.model, subject.samples)
            return LoadedCase(given, subject, builds_for(subject, self._runners()), self.is_altered)
        deployment = Deployment.of(given)
        runners = runners_for(deployment) if parsed.keys() & set(_INSTALLATION) else self._runners()
        opsets = (runner.traits.export_opset for runner in runners)
        try:
            subject = load_subject(deployment, lambda: min(filter(None, opsets), default=None))
        except ExportError as error:
            raise InputError(f"PyTorch cannot export the model that way. {error}") from None
        return LoadedCase(given, subject, builds_for(subject, runners))

    def with_graph(self, graph: ir.Model) -> LoadedCase:
        """Returns the case on another graph. Raises InputError unless that has the same inputs and outputs."""
        subject = self.subject
        for kind, specs in (("inputs", walk.input_specs), ("outputs", walk.output_specs)):
            new = sorted(spec.name for spec in specs(graph))
            old = sorted(spec.name for spec in specs(subject.model.graph))
            if new != old:
                raise InputError(f"Your graph has the {kind} {new}, and the model {old}. Keep the model's.")
        model = Model(graph, subject.model.torch, subject.model.source)
        return self._of(Subject(subject.deployment, model, subject.samples))

    def exposing(self, *tensors: str) -> LoadedCase:
        """Returns the case with those tensors as further outputs. The others stay, so the builder's work does too."""
        subject = self.subject
        deployment = self._bare((*_BUILDER, *_PROFILE))
        return self._of(Subject(deployment, Model(cut.with_outputs(subject.model.graph, tensors)), subject.samples))

    def piece(self, nodes: Sequence[ir.Node], feeds: Tensors) -> LoadedCase:
        """Returns a case of those nodes alone. Its one sample is the tensors that they get in the reference."""
        model = self.subject.model
        build = self.builds[0]
        prober = Prober(build.runner, model.graph, model.graph_feeds(feeds), build.options, budget=0)
        piece = prober.piece(nodes)
        piece.declare_outputs()
        deployment = self._bare(_BUILDER, inputs=parsers.sources(piece.feeds))
        samples = Samples(deployment.case, walk.input_specs(piece.model))
        return self._of(Subject(deployment, Model(piece.model), samples))

    def _bare(self, kept: Collection[str], **values: Any) -> Deployment:
        """Returns a deployment with only the `kept` settings. The others describe the whole model."""
        deployment = self.subject.deployment
        case = self.subject.case
        values |= {name: value for name, value in vars(case).items() if name in kept}
        bare = Case(model=case.model, private=case.private, task="tensor", **values)
        return Deployment(bare, replace(deployment.command, input_formats=(), output_formats=()))

    def _of(self, subject: Subject) -> LoadedCase:
        return LoadedCase(self.given, subject, builds_for(subject, self._runners()), is_altered=True)

    def _runners(self) -> list[Runner]:
        """Returns the TensorRTs for a derived case. A kit's result is left out: it has only its own graph."""
        runners = [build.runner for build in self.builds]
        return [Idle(runners_for(Deployment(Case()))[0]) if runner.kit else runner for runner in runners]
