"""Compares the kernels that the builder chose in two engines of one model."""

from __future__ import annotations

from dataclasses import dataclass

from trtlab.result import EngineSummary, Layer

# These follow from the choices of the layers around them.
_GLUE = ("Reformat", "NoOp", "Constant")


@dataclass(frozen=True)
class Difference:
    """A layer of the first engine, and its namesake in the second if that fuses the same nodes."""

    first: Layer
    second: Layer | None

    def __str__(self) -> str:
        other = _choice(self.second) if self.second else "another fusion"
        return f"{self.first.name}: {_choice(self.first)} in one build, and {other} in the other"


def differences(first: EngineSummary, second: EngineSummary) -> list[Difference]:
    """Returns the layers of `first` for which `second` chose otherwise, or none if either names no kernels."""
    if not any(layer.kernel for layer in first.layers) or not any(layer.kernel for layer in second.layers):
        return []
    others = {layer.name: layer for layer in second.layers}
    pairs = [Difference(layer, others.get(layer.name)) for layer in first.layers if layer.kind not in _GLUE]
    return [pair for pair in pairs if pair.second is None or _choice(pair.first) != _choice(pair.second)]


def _choice(layer: Layer) -> str:
    kernel = layer.kernel or layer.kind or "an unnamed kernel"
    return f"{kernel} ({layer.precision})" if layer.precision else kernel
