"""An input buffer that was filled only in part, or not at all."""

from collections.abc import Iterator

import numpy as np

from trtlab.diagnose.caller.mistakes.mistake import Mistake, ObservedRun, each, into_buffer

_PYTHON = "cuda.memcpy_htod(device, x)  # all x.nbytes, before every run"
_CPP = "cudaMemcpy(device, host, count * sizeof(float), kind);"


def mistakes(run: ObservedRun) -> Iterator[Mistake]:
    """Yields a mistake for each usual way of copying too few bytes."""
    # How many values each of them copies.
    parts = {
        "was never filled": lambda array: 0,
        "was copied with its count of values as its count of bytes": lambda array: array.size // array.itemsize,
        "was copied only half": lambda array: array.size // 2,
        "held only the first row of the batch": lambda array: array.size // len(array),
        "lacked the last row of the batch": lambda array: array.size - array.size // len(array),
        "held only the first channel": lambda array: int(np.prod(array.shape[2:])),
    }
    for which, names in run.targets():
        for words, count in parts.items():
            feed = each(names, lambda array, count: into_buffer(array.reshape(-1)[: count(array)], array), count)
            wiped = words == "was never filled"
            yield Mistake("stale-buffer", f"the buffer of {which} {words}", _PYTHON, _CPP, feed, look_alike=wiped)
