"""Names the difference between the right input and a wrong one, by replaying mistakes on the input alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, finite, shape_text
from trtlab.diagnose.caller.mistakes.input_origin import picture_axis, pictures_in
from trtlab.diagnose.caller.mistakes.mistake import ObservedRun
from trtlab.diagnose.caller.mistakes.replays import Combination, Reading, Replays
from trtlab.diagnose.caller.mistakes.search import known_mistakes, search
from trtlab.feed.watched.padding import masks_in
from trtlab.numerics import replay

_MOST_TRIES = 300
_BLOCK, _FEWEST_VALUES = 4, 100


@dataclass(frozen=True)
class Difference:
    """A cause's id and words for it. `mistakes` is empty if no known mistake gives the difference."""

    id: str
    words: str
    mistakes: Combination = ()


def difference_of(run: ObservedRun, got: Tensors) -> Difference:
    """Returns how the input `got` differs from the run's right input."""
    right = run.feeds
    for name in right:
        if got[name].shape != right[name].shape:
            sizes = f"{shape_text(got[name].shape)}, and not {shape_text(right[name].shape)}"
            return Difference("input-geometry", f"the input had the shape {sizes}")
    changed = [name for name in right if not np.array_equal(got[name], right[name])]
    if changed and set(changed) <= set(masks_in(right)) and (words := _of_mask(got[changed[0]], right[changed[0]])):
        return Difference("attention-mask", words)
    gap = replay.distance(got, right)

    def is_same(feeds: Tensors, reading: Reading) -> bool:
        return replay.distance(got, feeds) <= thresholds.INPUT_SAME_SHARE * gap

    # The search runs as for an output, on a model that gives its input back.
    replays = Replays(right, right, [Reading(got)], lambda feeds: feeds, is_same)
    found = search(run, [item for item in known_mistakes(run) if item.feed], replays, _MOST_TRIES)
    if found:
        return Difference(found.id, found.words, found.input_mistakes)
    found = replays.closest()
    if found and found.left < (
        thresholds.INPUT_ALIKE_SHARE if found.id == "input-geometry" else thresholds.INPUT_ALIKE_SHARE / 5
    ):
        return Difference(found.id, f"it is nearly as if {found.words}", found.input_mistakes)
    name = max(right, key=lambda name: replay.distance({name: got[name]}, right))
    return _described(finite(cast(got[name], np.float32)), finite(cast(right[name], np.float32)))


def _of_mask(got: np.ndarray, right: np.ndarray) -> str | None:
    """Returns words for an attention mask that is wrong in a usual way, or None."""
    if np.array_equal(got != 0, right == 0):
        return "the attention mask was inverted: it has to be 1 for tokens and 0 for padding"
    if np.all(got == 1):
        return "the attention mask was all ones, so the padding was taken for tokens"
    return None


def _described(got: np.ndarray, right: np.ndarray) -> Difference:
    """Returns words for a difference that no known mistake gives."""
    error = got.astype(np.float64) - right
    size = f"{np.mean(error != 0):.0%} of its values differ, by up to {np.abs(error).max():.3g}"
    channels = [pictures_in(side).T if picture_axis(side) is not None else [side] for side in (got, right)]
    if right.size > _FEWEST_VALUES and all(map(_is_curve_of, *channels)):
        return Difference("input-scale", f"the input's values went through a curve, such as a gamma or a clip ({size})")
    if picture_axis(right) is not None and _is_fine_detail(pictures_in(error)) and error.std() < right.std():
        words = f"the input differs only in fine detail, as after another resize filter or decoder ({size})"
        return Difference("input-geometry", words)
    return Difference("preprocessing", f"the input is not the right one, in a way that is no known mistake ({size})")


def _is_fine_detail(error: np.ndarray) -> bool:
    """Returns whether most of an error in pictures cancels out within small blocks of pixels."""
    count, height, width, channels = error.shape
    rows, columns = height // _BLOCK, width // _BLOCK
    blocks = error[:, : rows * _BLOCK, : columns * _BLOCK].reshape(count, rows, _BLOCK, columns, _BLOCK, channels)
    return bool(np.linalg.norm(blocks.mean((2, 4))) * _BLOCK < 0.4 * np.linalg.norm(error))


def _is_curve_of(got: np.ndarray, right: np.ndarray) -> bool:
    """Returns whether `got` only rises, or only falls, as the right value grows."""
    in_order = got.reshape(-1)[np.argsort(right, axis=None)].astype(np.float64)
    return bool(0 < np.abs(np.diff(in_order)).sum() <= 1.01 * np.ptp(in_order))
