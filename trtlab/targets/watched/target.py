"""The outputs that the engine gave in the user's own program."""

from __future__ import annotations

from trtlab.base.numerics import Numerics
from trtlab.base.tensors import Tensors
from trtlab.feed.observed import Recorded, fit_outputs
from trtlab.feed.records import IN_MEMORY, Entry
from trtlab.feed.watched.samples import CallSamples
from trtlab.formats.capture import Engine
from trtlab.formats.loaded import Loaded
from trtlab.numerics.band import Band
from trtlab.targets.target import Capability, Target

WATCHED = "watched"
_ON_CPU = ("CPUExecutionProvider",)


class WatchedCalls(Target):
    """Gives, for each sample, what came out of its call.

    Args:
        samples: the calls.
        shipped: the numerics that the case states for the user's engine.
    """

    def __init__(self, samples: CallSamples, shipped: Numerics) -> None:
        engines = [call.engine for call in samples.calls.records]
        described = " and ".join(dict.fromkeys(map(_described, engines)))
        self.is_on_cpu = all(engine.providers == _ON_CPU for engine in engines)
        numerics = shipped.without_tf32() if self.is_on_cpu else shipped
        super().__init__(WATCHED, "caller", f"your program ({described})", numerics)
        self.samples = samples
        self.uses_tensorrt = any(engine.uses_tensorrt for engine in engines)
        # Another file than the model's may be a converted copy of it.
        self.may_be_half = self.uses_tensorrt or not all(map(samples.calls.is_model_file, engines))

    @property
    def capabilities(self) -> Capability:
        """It shows what went into each call, and cannot be run again."""
        return Capability.SHOW_CALLS

    def read(self, sample: int, feeds: Tensors, band: Band) -> Recorded:
        """Returns what the sample's call gave, under the names of the model's outputs."""
        outputs = self.samples.calls.outputs(self.samples.indices[sample])
        if not outputs.keys().isdisjoint(band.expected):
            return Recorded({name: outputs[name] for name in band.expected if name in outputs})
        entries = [Entry(Loaded(name, array), IN_MEMORY) for name, array in outputs.items()]
        return fit_outputs(entries, band.expected, band.facts.dtypes)


def _described(engine: Engine) -> str:
    library = f"{engine.library} {engine.version}".strip() or "an unnamed library"
    return f"{library}, {engine.providers[0]}" if engine.providers else library
