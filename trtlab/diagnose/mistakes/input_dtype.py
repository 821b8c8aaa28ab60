"""Bytes of one type copied into an input of another."""

from collections.abc import Iterator

import numpy as np

from trtlab.base.tensors import cast, is_float
from trtlab.diagnose.mistake import TYPE, Mistake, ObservedRun, each, into_buffer

C_TYPES = {"float64": "double", "float32": "float", "float16": "__half", "bfloat16": "__nv_bfloat16", "bool": "bool"}
C_TYPES |= {name: f"{name}_t" for name in ("int64", "int32", "int8", "uint8")}
# TensorRT 8 and 9 bind int64 as int32, and a converter or an I/O format makes halves of floats.
_NARROWED = {"int64": "int32", "float32": "float16", "float64": "float32"}
_ASK_TYPE = (
    "x = np.ascontiguousarray(x, dtype=trt.nptype(engine.get_tensor_dtype(name)))",
    "DataType type = engine->getTensorDataType(name);  // and convert each value to that",
)


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Each other type's bytes, a binding that is narrower than the model's input, and a detour through integers."""
    for right in dict.fromkeys(array.dtype.name for array in run.feeds.values()):
        python = f"x = np.ascontiguousarray(x, dtype='{right}')"
        cpp = f"std::vector<{C_TYPES.get(right, right)}> buffer(values.begin(), values.end());"
        for which, names in run.targets(dtype=right):
            for wrong in [name for name in C_TYPES if name not in (right, "bool")]:
                for scale in (1, 255) if wrong == "uint8" else (1, 1 / 255) if wrong == "float32" else (1,):

                    def as_bytes(array: np.ndarray, wrong: str = wrong, scale: float = scale) -> np.ndarray:
                        return into_buffer(cast(array * scale if scale != 1 else array, wrong), array)

                    words = f"the bytes of {wrong} values were copied into {which}, which is {right}"
                    common = wrong in ("float64", "uint8") or (right, wrong, scale) == ("float16", "float32", 1)
                    rare = not common and ("float" in right) != ("float" in wrong)
                    feed = each(names, as_bytes)
                    yield Mistake("input-dtype", words, python, cpp, feed, step=TYPE, is_common=common, rare=rare)
            if narrow := _NARROWED.get(right):
                words = f"the engine takes {which} as {narrow}, and the bytes of {right} values were copied into it"
                feed = each(names, _through_binding, narrow)
                yield Mistake("input-dtype", words, *_ASK_TYPE, feed, step=TYPE, is_common=True)
            if is_float(run.feeds[names[0]]):
                feed = each(names, lambda array: cast(np.trunc(cast(array, np.float32)), array.dtype))
                words = f"{which} went through an integer type and lost its fractions"
                yield Mistake("input-dtype", words, python, cpp, feed, look_alike=True)


def _through_binding(array: np.ndarray, narrow: str) -> np.ndarray:
    return cast(into_buffer(array, np.empty(array.shape, narrow)), array.dtype)
