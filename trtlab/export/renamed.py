"""A PyTorch model under the names and types of a graph that was made from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from trtlab.base.tensors import Tensors
from trtlab.export.torch_model import Flat, TorchModel


class Renamed(TorchModel):
    """`taken` has the model's name for each input, `given` the graph's for each output; `typed` converts feeds."""

    def __init__(
        self, model: TorchModel, taken: Mapping[str, str], given: Mapping[str, str], typed: Callable[[Tensors], Tensors]
    ) -> None:
        vars(self).update(vars(model))
        self._model, self._taken, self._given, self._typed = model, taken, given, typed

    def flat(self, names: list[str], module: Any = None) -> Flat:
        """For the exporters."""
        return self._model.flat([self._taken[name] for name in names], module)

    def run(self, feeds: Tensors, dtype: torch.dtype | None = None, seed: int = 0) -> Tensors:
        """Outputs that the graph lacks keep their names."""
        outputs = self._model.run({self._taken[name]: array for name, array in self._typed(feeds).items()}, dtype, seed)
        return {self._given.get(name, name): array for name, array in outputs.items()}
