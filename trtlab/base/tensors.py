"""Tensors by name, and what a model says about them."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtlab.base.number_formats import FLOATS, HALVES

Tensors = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]

_HALF_DTYPES = {row.numpy for row in HALVES}
_FLOAT_DTYPES = {"float64", *(row.numpy for row in FLOATS)}


@dataclass(frozen=True)
class Spec:
    """A model's input or output. A size that is text is dynamic, and None stands for what the model does not say."""

    name: str
    dtype: str | None = None
    shape: list[int | str] | None = None

    @property
    def is_dynamic(self) -> bool:
        """Whether any size, or the rank, is left open."""
        return self.shape is None or any(isinstance(size, str) for size in self.shape)

    def admits(self, shape: Sequence[int]) -> bool:
        """Returns whether a tensor of that shape fits."""
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            isinstance(want, str) or want == got for want, got in zip(self.shape, shape, strict=True)
        )


def shape_text(shape: Sequence[int | str] | None) -> str:
    """Returns a shape as trtexec writes it, with ? for an open size."""
    if shape is None:
        return "any shape"
    return "x".join("?" if isinstance(size, str) else str(size) for size in shape) or "scalar"


def dtype_named(name: str) -> np.dtype:
    """Returns the dtype of that name, also for those that only ml_dtypes has, such as bfloat16."""
    if name.startswith(("bfloat", "float8", "float4", "int4", "uint4")):
        # Teaches NumPy these names. It takes up to a second, which most workers are spared.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def is_half_array(value: Any) -> bool:
    """Returns whether the value is an array of FP16 or BF16."""
    return isinstance(value, np.ndarray) and value.dtype.type.__name__ in _HALF_DTYPES


def is_float(value: Any) -> bool:
    """Returns whether the value is an array of floats of 16 bits or more."""
    return isinstance(value, np.ndarray) and value.dtype.type.__name__ in _FLOAT_DTYPES


def widen(value: Any) -> Any:
    """Returns an array of FP16 or BF16 as FP32, which holds it exactly, and anything else as it is."""
    if isinstance(value, np.generic):
        value = np.asarray(value)
    return value.astype(np.float32) if is_half_array(value) else value


def cast(array: np.ndarray, dtype: Any) -> np.ndarray:
    """Returns the array in another dtype, with no warning of overflow, and no copy if it has that dtype."""
    with np.errstate(all="ignore"):
        return np.asarray(array).astype(dtype, copy=False)


def finite(array: np.ndarray) -> np.ndarray:
    """Returns the array with zero for NaN and infinity. Unlike nan_to_num, it makes no copy if there is neither."""
    sound = np.isfinite(array)
    return np.asarray(array) if sound.all() else np.where(sound, array, array.dtype.type(0))


def to_numpy(value: Any) -> np.ndarray:
    """Returns an array, a number or a PyTorch tensor as an array, without importing PyTorch."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    tensor = value.detach().cpu()
    if str(tensor.dtype) == "torch.bfloat16":
        return tensor.float().numpy().astype(dtype_named("bfloat16"))
    return tensor.numpy()


def total_bytes(tensors: Tensors) -> int:
    """Returns the size of all the arrays among the tensors."""
    return sum(getattr(array, "nbytes", 0) for array in tensors.values())


def digest_of(tensors: Tensors) -> str:
    """Returns a digest that is equal for tensors with the same names, shapes and bytes."""
    digest = hashlib.sha256(repr([(name, array.shape) for name, array in tensors.items()]).encode())
    for array in tensors.values():
        digest.update(array.tobytes())
    return digest.hexdigest()
