"""Plays back what TensorRT gave when a kit ran it on the user's device."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from trtlab.base.tensors import Tensors, digest_of
from trtlab.errors import InputError
from trtlab.formats.kit_result import KitResult, RecordedBuild
from trtlab.targets.runner import BuildOptions, Engine, EngineFailure, Runner, Traits
from trtlab.targets.tensorrt import agent, replies

if TYPE_CHECKING:
    import onnx_ir as ir

_ONLY_RECORDED = "The kit did not run this."


class Recording(Runner):
    """A runner that has the kit's own engines of the whole model, and can make no other."""

    kit: KitResult
    lack = "The kit has been run, and nothing further can be tried on that device."

    def __init__(self, kit: KitResult) -> None:
        self.kit, self._hello = kit, kit.contents.hello
        self._graphs: list[ir.Model] = []

    @property
    def label(self) -> str:
        """The release, marked as a recording."""
        return f"{self.environment()['TensorRT']} (recorded by the kit)"

    @property
    def traits(self) -> Traits:
        """The release's traits, with the typing and the opset that the kit used."""
        contents = self.kit.contents
        typings = (contents.engines[0].numerics.typing,)
        return replace(replies.traits_in(self._hello), typings=typings, export_opset=contents.origin.export_opset)

    def check_origin(self, model: ir.Model, samples: list[str], forms: list[ir.Model], options: BuildOptions) -> None:
        """Raises InputError unless the kit was made from this model, these samples' digests and these options.

        `forms` are the graphs that a builder is given for the model.
        """
        from trtlab.formats.onnx_digest import model_digest

        origin, path = self.kit.contents.origin, self.kit.path
        if model_digest(model) != origin.model_digest:
            raise InputError(f"{path} is from a kit of another model. Give the model that `trtlab kit` was given.")
        if samples != origin.sample_digests:
            raise InputError(f"{path} is from a kit with other inputs. Give the --input that `trtlab kit` was given.")
        advice = "Make a new kit with the settings that you deploy with, or leave them out to see this one's engine."
        if options.numerics != (built := self.kit.contents.engines[0].numerics):
            how = f"{built.format.upper()}, {built.typing}ly typed, {'with' if built.tf32 else 'without'} TF32"
            raise InputError(f"{path} is from a kit that built in {how}. {advice}")
        effort = [origin.settings.get(name) for name in ("workspace", "optimization_level")]
        if options.flags != origin.flags or [options.workspace, options.optimization_level] != effort:
            raise InputError(f"{path} is from a kit with other builder flags. {advice}")
        self._graphs = forms

    def environment(self) -> dict[str, str]:
        """Returns the device's versions and hardware."""
        return dict(self._hello["environment"])

    def build(self, model: ir.Model, options: BuildOptions) -> RecordedEngine:
        """Returns the recorded engine. Raises the kit's failure if its build failed."""
        recorded = next((item for item in self.kit.contents.engines if item.numerics == options.numerics), None)
        if recorded is None or not any(model is graph for graph in self._graphs):
            raise EngineFailure("unavailable", _ONLY_RECORDED)
        return RecordedEngine(self.kit, recorded, [node.name or "" for node in model.graph])


class RecordedEngine(Engine):
    """An engine that has outputs for the kit's samples alone."""

    def __init__(self, kit: KitResult, recorded: RecordedBuild, nodes: list[str]) -> None:
        self._kit, self._recorded, self._nodes, self.log = kit, recorded, nodes, recorded.log
        if recorded.built is None:
            raise self._failure()
        self.summary = replies.summary_in(recorded.built, recorded.log, nodes)

    def run(self, feeds: Tensors, profile: int | None = None) -> Tensors:
        """Returns the recorded outputs. Raises the kit's failure for the sample at which its run failed."""
        digests, outputs = self._kit.contents.origin.sample_digests, self._recorded.outputs
        if (digest := digest_of(feeds)) not in digests:
            raise EngineFailure("unavailable", _ONLY_RECORDED)
        if digests.index(digest) >= len(outputs):
            raise self._failure()
        return self._kit.tensors(outputs[digests.index(digest)])

    def latency_ms(self, feeds: Tensors) -> float:
        """Raises EngineFailure, since a kit times nothing."""
        raise EngineFailure("unavailable", _ONLY_RECORDED)

    def _failure(self) -> EngineFailure:
        if not (failure := self._recorded.failure):
            return EngineFailure("unavailable", _ONLY_RECORDED)
        return replies.failure_in(agent.Failure(**failure), not self._kit.contents.hello["lack"], self._nodes)
