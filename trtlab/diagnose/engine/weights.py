"""Looks for a model's weights in the bytes of an engine, which needs no GPU."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from trtlab import thresholds
from trtlab.base.tensors import cast

_FEWEST_VALUES = 16
_SAMPLED = 64
_CHUNK_WORDS = 2**22


def weights_missing(model: ir.Model, theirs: bytes, fresh: bytes) -> tuple[int, int]:
    """Returns how many of a `fresh` engine's unchanged FP32 weights the engine `theirs` lacks, and their total.

    Builders reorder weights, so values are looked for one by one. FP16 values are too few to tell apart. So an
    engine that is much smaller is taken for another precision, which may keep some weights in FP32, and says nothing.
    """
    samples = []
    for value in model.graph.initializers.values():
        if value.const_value is not None and value.dtype == ir.DataType.FLOAT:
            flat = value.const_value.numpy().reshape(-1)
            distinct = np.unique(cast(flat[:: max(1, flat.size // _SAMPLED)], np.float32))
            if distinct.size >= _FEWEST_VALUES:
                samples.append(distinct.view(np.uint32))
    if not samples:
        return 0, 0
    kept = _shares(samples, fresh) >= thresholds.WEIGHT_PRESENT_SHARE
    absent = _shares(samples, theirs) < thresholds.WEIGHT_ABSENT_SHARE
    missing = int(np.sum(kept & absent))
    if missing and len(theirs) < thresholds.SMALLER_ENGINE_SHARE * len(fresh):
        return 0, 0
    return missing, int(kept.sum())


def _shares(samples: list[np.ndarray], plan: bytes) -> np.ndarray:
    """Returns for each sample the share of its values that stand somewhere in `plan`."""
    wanted = np.unique(np.concatenate(samples))
    seen = np.zeros(wanted.size, bool)
    # A table of the low bits spares nearly every word the search.
    table = np.zeros(2**24, bool)
    table[wanted & 0xFFFFFF] = True
    for offset in range(4):
        words = np.frombuffer(plan, np.uint32, (len(plan) - offset) // 4, offset)
        for start in range(0, words.size, _CHUNK_WORDS):
            chunk = words[start : start + _CHUNK_WORDS]
            seen |= np.isin(wanted, chunk[table[chunk & 0xFFFFFF]])
    return np.array([seen[np.searchsorted(wanted, sample)].mean() for sample in samples])
