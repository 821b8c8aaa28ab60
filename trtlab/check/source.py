"""The model that a deployed graph was made from, under that graph's names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from trtlab.base.tensors import Tensors, cast
from trtlab.cpu.interpreter import Interpreter
from trtlab.result import Note


@dataclass
class Source:
    """A PyTorch source has no `interpreter`: it is the subject's `torch`, and is exported only to find a fault."""

    # Of the source's inputs, in its order.
    dtypes: Mapping[str, str]
    # The narrowest format that it computes in.
    format: str
    # Whether the source is quantised already, so that no quantiser is among the changes.
    is_quantized: bool = False
    interpreter: Interpreter | None = None
    notes: list[Note] = field(default_factory=list)

    def typed(self, feeds: Tensors) -> Tensors:
        """The deployed graph's feeds as the source takes them."""
        return {name: cast(feeds[name], dtype) for name, dtype in self.dtypes.items()}
