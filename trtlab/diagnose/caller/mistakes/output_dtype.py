"""An output's bytes read as another type."""

import itertools
from collections.abc import Iterator

import numpy as np

from trtlab.base.tensors import cast, is_float
from trtlab.diagnose.caller.mistakes.input_dtype import C_TYPES
from trtlab.diagnose.caller.mistakes.mistake import READING, Mistake, ObservedRun

_WRITTEN = ("float32", "float16", "bfloat16", "int32", "int64")
_READ = ("float32", "float16", "float64", "int32", "int64")
_BOTH_SIDES = (("float16", "float32"), ("int32", "int64"))
_FEWEST_VALUES = 4


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Each pair of a type written and a type read."""
    of_floats = run.misread(lambda name: is_float(run.expected[name]))
    of_integers = run.misread(lambda name: not is_float(run.expected[name]))
    for written, read in itertools.product(_WRITTEN, _READ):
        names = of_floats if "float" in written else of_integers
        if written == read or not names:
            continue
        undo = run.undoing(names, _rewritten, written, read)
        python = "y = np.empty(shape, trt.nptype(engine.get_tensor_dtype(name)))"
        cpp = f"auto* values = static_cast<{C_TYPES[written]}*>(buffer);"
        words = f"the engine wrote {written}, and its bytes were read as {read}"
        # Code that takes an input to be wider than it is does the same with the outputs.
        common = (written, read) in _BOTH_SIDES
        yield Mistake("output-dtype", words, python, cpp, undo=undo, step=READING, is_common=common)


def _rewritten(observed: np.ndarray, expected: np.ndarray, written: str, read: str) -> np.ndarray:
    """A narrower read saw only the start of the buffer; the rest is taken as right."""
    data = np.ascontiguousarray(cast(observed, read)).reshape(-1).view(np.uint8)
    width = np.dtype(written).itemsize
    values = data[: data.size // width * width].view(written)[: expected.size]
    if values.size < min(_FEWEST_VALUES, expected.size):
        return observed
    whole = cast(expected, written).flatten()
    whole[: values.size] = values
    return whole.reshape(expected.shape)
