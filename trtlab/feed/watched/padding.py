"""Sequences that a program pads to one length, on the right or the left, with a mask that leaves the padding out."""

from __future__ import annotations

import numpy as np

from trtlab.base.tensors import Tensors
from trtlab.feed.watched.decoding import Decoder


def masks_in(got: Tensors) -> list[str]:
    """Returns the names of a call's attention masks."""
    return Decoder.of(got).masks


def columns_of(meant: Tensors, got: Tensors) -> slice | None:
    """Returns where a user's sample lies in longer rows of a call, or None if those cannot be that sample padded."""
    names = [name for name in meant if name in got and meant[name].ndim > 1]
    masks = masks_in(got)
    lengths = {meant[name].shape[1] for name in names}
    widths = {got[name].shape[1] for name in [*names, *masks] if got[name].ndim > 1}
    if not (masks and len(lengths) == len(widths) == 1 and min(lengths) < min(widths)):
        return None
    length = lengths.pop()
    sides = [slice(None, length), slice(widths.pop() - length, None)]
    if any(got[name].ndim < 2 or got[name][:, :length].shape != meant[name].shape for name in names):
        return None
    return max(sides, key=lambda side: sum(np.sum(got[name][:, side] == meant[name]) for name in names))


def unpadded(got: Tensors, columns: slice) -> Tensors:
    """Returns those columns of a call's rows."""
    return {name: array[:, columns] if array.ndim > 1 else array for name, array in got.items()}


def padded_like(meant: Tensors, got: Tensors) -> Tensors:
    """Returns the sample as the call's rows should hold it. Any padding will do, if the mask is zero there."""
    columns = columns_of(meant, got)
    if columns is None:
        return meant
    masks = masks_in(got)
    # A mask that the user left out still has to hide the padding.
    given = unpadded({name: got[name] for name in masks}, columns) | meant
    padded = dict(given)
    for name in [name for name in given if name in got and given[name].ndim > 1]:
        padded[name] = np.zeros_like(got[name]) if name in masks else got[name].copy()
        padded[name][:, columns] = given[name]
    return padded
