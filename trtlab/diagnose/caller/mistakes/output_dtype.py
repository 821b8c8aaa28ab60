"""An output's bytes read as another type."""

import itertools
from collections.abc import Iterator

import numpy as np

from trtlab import thresholds
from trtlab.base import number_formats
from trtlab.base.tensors import cast, is_float
from trtlab.diagnose.caller.mistakes.input_dtype import C_TYPES
from trtlab.diagnose.caller.mistakes.mistake import READING, Mistake, ObservedRun

_WRITTEN = ("float32", "float16", "bfloat16", "int32", "int64")
_READ = ("float32", "float16", "float64", "int32", "int64")
_BOTH_SIDES = (("float16", "float32"), ("int32", "int64"))


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields a misreading for each pair of a type written and a type read."""
    of_floats = run.misread(lambda name: is_float(run.expected[name]))
    of_integers = run.misread(lambda name: not is_float(run.expected[name]))
    for written, read in itertools.product(_WRITTEN, _READ):
        names = of_floats if "float" in written else of_integers
        if names and written != read:
            words = f"the engine wrote {written}, and its bytes were read as {read}"
            yield _misreading(run, names, written, read, words)
    # A raw file has no type, so it is read in the model's, whichever type the program dumped.
    for written in ("float32", "float64", "float16"):
        for read in dict.fromkeys(run.observed[name].dtype.name for name in of_integers):
            if "int" in read:
                words = f"the output's whole numbers were dumped as {written}, and those bytes were read as {read}"
                yield _misreading(run, of_integers, written, read, words)


def _misreading(run: ObservedRun, names: list[str], written: str, read: str, words: str) -> Mistake:
    python = "y = np.empty(shape, trt.nptype(engine.get_tensor_dtype(name)))"
    cpp = f"auto* values = static_cast<{C_TYPES[written]}*>(buffer);"
    undo = run.undoing(names, _rewritten, written, read)
    # Code that takes an input to be wider than it is does the same with the outputs.
    common = (written, read) in _BOTH_SIDES
    return Mistake("output-dtype", words, python, cpp, undo=undo, step=READING, is_common=common)


def _rewritten(observed: np.ndarray, expected: np.ndarray, written: str, read: str) -> np.ndarray:
    """Returns the values that were written. A narrower read saw only the buffer's start; the rest is taken as right."""
    data = np.ascontiguousarray(cast(observed, read)).reshape(-1).view(np.uint8)
    width = np.dtype(written).itemsize
    values = data[: data.size // width * width].view(written)[: expected.size]
    if values.size < min(thresholds.DTYPE_VALUES, expected.size) or _is_blank(values):
        return observed
    whole = cast(expected, written).flatten()
    whole[: values.size] = values
    return whole.reshape(expected.shape)


def _is_blank(values: np.ndarray) -> bool:
    """Returns whether all are zero or subnormal. Any small integers give that as floats, so it proves nothing."""
    row = number_formats.from_numpy(values.dtype.name)
    least = row.smallest_normal if row else 1
    return bool(np.all(np.abs(cast(values, np.float64)) < least))
