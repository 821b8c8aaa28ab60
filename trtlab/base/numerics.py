"""How an engine computes. The builder and the band are given the same value, so they cannot disagree."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

Typing = Literal["strong", "weak"]


@dataclass(frozen=True)
class Numerics:
    """The number formats that an engine may use.

    Under strong typing a graph's own types hold. Under weak typing the builder may put any layer in `format`.
    """

    # The narrowest of fp32, fp16 and bf16 that the engine uses.
    format: str = "fp32"
    # Whether FP32 products may lose all but 10 bits of their operands.
    tf32: bool = True
    typing: Typing = "strong"
    # Whether layers of a float graph may run in INT8, by a calibration's scales. Q/DQ nodes need no such flag.
    int8: bool = False

    @property
    def narrows_by_flag(self) -> bool:
        """Whether the engine may be narrower than its graph says."""
        return self.typing == "weak" and self.format != "fp32"

    def without_tf32(self) -> Numerics:
        """Returns the same numerics with FP32 products computed in full."""
        return replace(self, tf32=False)

    def without_int8(self) -> Numerics:
        """Returns the same numerics with every layer in floating point."""
        return replace(self, int8=False)

    def plain(self) -> Numerics:
        """Returns numerics of the same typing that use FP32 throughout."""
        return Numerics("fp32", False, self.typing)


# How the CPU runs a graph: in the graph's own types, and never in TF32.
ON_CPU = Numerics(tf32=False)
