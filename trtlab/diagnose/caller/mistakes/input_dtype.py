"""Bytes of one type copied into an input of another."""

from collections.abc import Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np

from trtlab.base.tensors import cast, is_float
from trtlab.diagnose.caller.mistakes.input_origin import picture_axis
from trtlab.diagnose.caller.mistakes.mistake import TYPE, Mistake, ObservedRun, each, into_buffer
from trtlab.diagnose.caller.mistakes.normalisation import Normalisation

C_TYPES = {"float64": "double", "float32": "float", "float16": "__half", "bfloat16": "__nv_bfloat16", "bool": "bool"}
C_TYPES |= {name: f"{name}_t" for name in ("int64", "int32", "int8", "uint8")}
# TensorRT 8 and 9 bind int64 as int32, and a converter or an I/O format makes halves of floats.
_NARROWED = {"int64": "int32", "float32": "float16", "float64": "float32"}
_WIDENED = {"float16": "float32", "bfloat16": "float32", "float32": "float64"}
# Pixels run from 0 to 255 as bytes and mostly from 0 to 1 as floats, so the wrong type may bring its own scale.
_SCALES = {"uint8": (1, 255.0), "float32": (1, 1 / 255)}
_ASK_TYPE = (
    "x = np.ascontiguousarray(x, dtype=trt.nptype(engine.get_tensor_dtype(name)))",
    "DataType type = engine->getTensorDataType(name);  // and convert each value to that",
)


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields the mistakes of copying another type's bytes, of ignoring a narrower binding, and of truncating."""
    for right in dict.fromkeys(array.dtype.name for array in run.feeds.values()):
        for which, names in run.targets(dtype=right):
            yield from _of_inputs(run, which, names, right)


def _of_inputs(run: ObservedRun, which: str, names: list[str], right: str) -> Iterator[Mistake]:
    """Yields the mistakes for the named inputs, whose type is `right`."""
    python = f"x = np.ascontiguousarray(x, dtype='{right}')"
    cpp = f"std::vector<{C_TYPES.get(right, right)}> buffer(values.begin(), values.end());"
    for wrong in [name for name in C_TYPES if name not in (right, "bool")]:
        words = f"the bytes of {wrong} values were copied into {which}, which is {right}"
        for scale in _SCALES.get(wrong, (1,)):
            common = wrong in ("float64", "uint8") or (right, wrong, scale) == ("float16", "float32", 1)
            rare = not common and ("float" in right) != ("float" in wrong)
            feed = each(names, _as_bytes_of, wrong, scale)
            yield Mistake("input-dtype", words, python, cpp, feed, step=TYPE, is_common=common, rare=rare)
    if right in _WIDENED:
        words = f"the bytes of {_WIDENED[right]} values were copied into {which}, which is {right}"
        yield from _with_lost_bits(run, names, Mistake("input-dtype", words, python, cpp, step=TYPE))
    if right in _NARROWED:
        narrow = _NARROWED[right]
        words = f"the engine takes {which} as {narrow}, and the bytes of {right} values were copied into it"
        feed = each(names, _through_binding, narrow)
        yield Mistake("input-dtype", words, *_ASK_TYPE, feed, step=TYPE, is_common=True)
    if is_float(run.feeds[names[0]]):
        words = f"{which} went through an integer type and lost its fractions"
        yield Mistake("input-dtype", words, python, cpp, each(names, _truncated), look_alike=True)


def _truncated(array: np.ndarray) -> np.ndarray:
    return cast(np.trunc(cast(array, np.float32)), array.dtype)


def _as_bytes_of(array: np.ndarray, dtype: str, scale: float) -> np.ndarray:
    return into_buffer(cast(array if scale == 1 else array * scale, dtype), array)


def _through_binding(array: np.ndarray, narrow: str) -> np.ndarray:
    """Returns what a binding of the `narrow` type makes of the array's bytes."""
    return cast(into_buffer(array, np.empty(array.shape, narrow)), array.dtype)


def _with_lost_bits(run: ObservedRun, names: list[str], mistake: Mistake) -> Iterator[Mistake]:
    """Yields `mistake` with feeds that copy in the bytes of a wider type.

    The last bits of the wider values become values of their own, and the right input has lost them. A picture's can
    be worked out again from its grey levels. Others can only be imitated.
    """
    origin = run.origin(names[0])
    if origin.is_certain and origin.normalisation and all(picture_axis(run.feeds[n]) is not None for n in names):
        for arithmetic in ("float32", "float64"):
            yield replace(mistake, feed=each(names, _from_levels, origin.normalisation, arithmetic), is_common=True)
    yield replace(mistake, feed=each(names, _with_random_bits), is_imitation=True)


def _from_levels(array: np.ndarray, normalisation: Normalisation, arithmetic: str) -> np.ndarray:
    """Returns the buffer that a picture gives if it is normalised anew in `arithmetic`, and copied in too wide."""
    axis = picture_axis(array) or 0
    levels = np.rint(normalisation.undo(np.moveaxis(cast(array, np.float32), axis, -1)))
    mean, std = normalisation.arrays(levels.shape[-1])
    unit = 255 if np.allclose(std * 255, 1) else 1
    mean, std = ((values * unit).astype(arithmetic) for values in (mean, std))
    values = (levels.astype(arithmetic) / (255 // unit) - mean) / std
    return into_buffer(cast(np.moveaxis(values, -1, axis), _WIDENED[array.dtype.name]), array)


def _with_random_bits(array: np.ndarray) -> np.ndarray:
    lost = np.random.default_rng(0).uniform(-0.25, 0.25, array.shape) * float(ml_dtypes.finfo(array.dtype).eps)
    return into_buffer(cast(cast(array, np.float64) * (1 + lost), _WIDENED[array.dtype.name]), array)
