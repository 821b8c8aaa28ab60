"""A band from PyTorch itself, for a graph with a custom operator that only PyTorch can compute."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from trtlab import thresholds
from trtlab.base.number_formats import FORMATS, TF32
from trtlab.base.tensors import Tensors, widen
from trtlab.export.torch_model import TorchModel
from trtlab.numerics.emulation import Facts
from trtlab.numerics.noise import Arithmetic
from trtlab.numerics.rounding import round_mantissa

_PRODUCTS = ("conv", "linear", "matmul", "mm", "bmm", "einsum", "scaled_dot_product_attention")


class TorchEmulation:
    """Emulates a PyTorch model on one input, by rounding the result of every PyTorch function."""

    width = 1
    is_heavy = False
    key = None
    baseline = None

    def __init__(self, model: TorchModel, feeds: Tensors, precision: str) -> None:
        self._model = model
        self._feeds = feeds
        self.facts = Facts()
        self.facts.precision = precision
        self.facts.dtypes = {name: array.dtype.name for name, array in self._plain.items()}

    @functools.cached_property
    def _plain(self) -> Tensors:
        return self._model.run(self._feeds)

    @functools.cached_property
    def expected(self) -> Tensors:
        """PyTorch's own outputs."""
        return {name: widen(array) for name, array in self._plain.items()}

    def draw(self, arithmetic: Arithmetic, index: int) -> Tensors:
        """Returns the outputs under one draw of rounding."""
        bits = FORMATS[self.facts.precision].bits if arithmetic.halves else thresholds.FP32_PYTORCH_BITS
        with _Rounding(bits, arithmetic.tf32 and not arithmetic.halves, index):
            return {name: widen(array) for name, array in self._model.run(self._feeds, torch.float32).items()}

    def alternatives(self, arithmetic: Arithmetic, play: Tensors) -> Iterator[tuple[Tensors, bool]]:
        """Yields nothing, since choices cannot be told from other functions in PyTorch."""
        return iter(())


class _Rounding(TorchFunctionMode):
    def __init__(self, bits: int, tf32: bool, draw: int) -> None:
        super().__init__()
        self._bits = bits
        self._tf32 = tf32
        self._draw = draw
        self._random = np.random.default_rng(draw)

    def __torch_function__(self, function: Any, types: Any, arguments: tuple = (), keywords: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if self._tf32 and name.strip("_").startswith(_PRODUCTS):
            arguments = tuple(self._round(item, TF32.bits, self._draw % 2 == 0) for item in arguments)
        result = function(*arguments, **(keywords or {}))
        # A view or an operand changed in place must stay the same tensor.
        fresh = isinstance(result, torch.Tensor) and result._base is None and all(result is not a for a in arguments)
        return self._round(result, self._bits) if fresh else result

    def _round(self, value: Any, bits: int, truncate: bool = False) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype != torch.float32:
            return value
        scale = float(self._random.uniform(0.5, 1))
        return torch.from_numpy(round_mantissa(value.detach().numpy(), bits, truncate, scale))
