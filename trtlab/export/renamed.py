"""A PyTorch model under the names and types of a graph that was made from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from trtlab.base.tensors import Tensors
from trtlab.export.torch_model import Flat, TorchModel


class Renamed(TorchModel):
    """A model that takes and gives tensors as the graph does.

    `taken` has the model's name for each of the graph's inputs, and `given` the graph's name for each of the model's
    outputs. `typed` converts the graph's feeds to the model's types.
    """

    def __init__(
        self, model: TorchModel, taken: Mapping[str, str], given: Mapping[str, str], typed: Callable[[Tensors], Tensors]
    ) -> None:
        vars(self).update(vars(model))
        self._model = model
        self._taken = taken
        self._given = given
        self._typed = typed

    def flat(self, names: list[str], module: Any = None) -> Flat:
        """Returns a module that takes the inputs with these names in the graph, and returns a tuple."""
        return self._model.flat([self._taken[name] for name in names], module)

    def run(self, feeds: Tensors, dtype: torch.dtype | None = None, seed: int = 0) -> Tensors:
        """Returns the outputs under the graph's names. Those that the graph lacks keep their own."""
        renamed = {self._taken[name]: array for name, array in self._typed(feeds).items()}
        outputs = self._model.run(renamed, dtype, seed)
        return {self._given.get(name, name): array for name, array in outputs.items()}
