"""The order in which mistakes of the input are replayed: the likely ones first, then on from what came close."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from trtlab.base.tensors import digest_of
from trtlab.diagnose.caller.mistakes import (
    binding_order,
    channel_order,
    input_dtype,
    input_geometry,
    input_layout,
    input_scale,
    output_activation,
    output_dtype,
    output_layout,
    partial_input,
)
from trtlab.diagnose.caller.mistakes.mistake import CHANNELS, GEOMETRY, LAYOUT, READING, SCALE, Mistake, ObservedRun
from trtlab.diagnose.caller.mistakes.replays import Combination, Replay, Replays, fed

_Kinds = tuple[Callable[[ObservedRun], Iterator[Mistake]], ...]
_OF_OUTPUTS: _Kinds = (output_layout.mistakes, output_dtype.mistakes, output_activation.mistakes)
_OF_INPUTS: _Kinds = (
    binding_order.mistakes,
    channel_order.mistakes,
    input_scale.mistakes,
    input_layout.mistakes,
    partial_input.mistakes,
    input_dtype.mistakes,
    input_geometry.mistakes,
)
MISTAKES = _OF_OUTPUTS + _OF_INPUTS
# A replay that leaves less of the distance than this is worth going on from.
_PROMISING, _VERY_PROMISING = 0.9, 0.6
_TINY_OUTPUT, _LARGE_OUTPUT = 8, 500
# How many replays may follow from those that came close.
_MOST_BEYOND = 200
_MOST_CLIMBS, _MOST_ADDITIONS, _MOST_ADDED, _MOST_FITTED_INPUTS = 8, 3, 40, 4


def known_mistakes(run: ObservedRun) -> list[Mistake]:
    """Returns the mistakes of the input, which have a `feed`, and of reading the output, which have an `undo`."""
    return [item for mistakes in MISTAKES for item in mistakes(run)]


def input_mistakes(run: ObservedRun) -> list[Mistake]:
    """Returns only the mistakes of the input."""
    return [item for mistakes in _OF_INPUTS for item in mistakes(run)]


def search(run: ObservedRun, mistakes: Sequence[Mistake], replays: Replays, most_runs: int) -> Replay | None:
    """Returns the replay that is proven, or None. Past `most_runs`, it goes on only from those that came close."""
    common = [item for item in mistakes if item.is_common]
    others = [(item,) for item in mistakes if not item.is_common and not item.rare]
    rare = [(item,) for item in mistakes if not item.is_common and item.rare]
    # A small output gets every listed mistake before a fit, since that proves more on few values.
    size = sum(array.size for array in run.observed.values())
    rounds: tuple[Callable[[], None], ...] = (
        lambda: _try_and_follow(((item,) for item in common), replays, most_runs),
        lambda: _try_and_follow(usual_together(common), replays, most_runs),
        lambda: _fit_normalisation(run, mistakes, replays) if size >= _LARGE_OUTPUT else None,
        lambda: replays.try_each(others, most_runs),
        lambda: _add_to_closest(common, replays, _PROMISING, 1),
        lambda: _fit_normalisation(run, mistakes, replays),
        lambda: _follow_each_geometry(replays, most_runs),
        lambda: replays.try_each(itertools.chain(rare, _in_pairs(common)), most_runs),
        lambda: _fit_filter(run, mistakes, replays),
        lambda: _add_to_closest(common, replays, _VERY_PROMISING, _MOST_ADDITIONS),
    )
    if size < _TINY_OUTPUT:  # something always comes close to it, and that leads nowhere
        listed = itertools.chain(((item,) for item in common), others, usual_together(common), rare, _in_pairs(common))
        rounds = (lambda: replays.try_each(listed, most_runs),)
    for replay_some in rounds:
        replay_some()
        replays.settle()
        if replays.proven or len(replays.made) > most_runs + _MOST_BEYOND:
            break
    return replays.proven


def _try_and_follow(combinations: Iterable[Combination], replays: Replays, most_runs: int) -> None:
    replays.try_each(combinations, most_runs)
    _follow_closest(replays)


def usual_together(common: list[Mistake]) -> Iterator[Combination]:
    """Yields mistakes that often come together: an image from OpenCV is BGR, 0 to 255 and HWC at once."""
    steps = _by_step(common)
    scales = steps[SCALE]
    usual = [steps[CHANNELS][:2], scales[:3], steps[LAYOUT][:1]]
    for some in (usual[:2], usual[1:], usual[::2], usual):
        yield from itertools.product(*some)
    # Where trtlab was told nothing of an image, it has likely guessed wrong on both counts.
    frames = {item.frame: item for item in reversed(common) if item.frame and item.flags}
    yield from itertools.product(frames.values(), [item for item in scales if item.flags][:2])


def _in_pairs(common: list[Mistake]) -> Iterator[Combination]:
    """Yields the common mistakes in pairs. Geometries are too many for that, and are only added to close replays."""
    steps = _by_step(common)
    for first, second in itertools.combinations(steps.values(), 2):
        yield from itertools.product(first, second)
    yield from itertools.product(steps[CHANNELS][:2], steps[SCALE], steps[LAYOUT][:1])


def _by_step(mistakes: list[Mistake]) -> dict[int, list[Mistake]]:
    """Returns the mistakes of each step between the geometry and the reading of the output."""
    return {step: [item for item in mistakes if item.step == step] for step in range(CHANNELS, READING)}


def _with(mistakes: Combination, more: Mistake) -> Combination:
    """Returns the combination with `more` in the place of any other mistake at its step."""
    return tuple(sorted([*(item for item in mistakes if item.step != more.step), more], key=lambda item: item.step))


def _follow(replays: Replays, start: Replay) -> None:
    """Replays a geometry's neighbours and its best colour, for as long as that leads closer."""

    def is_alike(item: Replay) -> bool:
        return (
            item.input_mistakes[0].frame == start.input_mistakes[0].frame
            and item.input_mistakes[1:] == start.input_mistakes[1:]
        )

    best = start
    for _ in range(_MOST_CLIMBS):
        assert best.input_mistakes[0].nearby is not None
        replays.try_each(_with(best.input_mistakes, other) for other in best.input_mistakes[0].nearby())
        replays.fit((replays.closest(is_alike, np.inf) or best).input_mistakes, 0)
        last, best = best, replays.closest(is_alike, np.inf) or best
        if best.left > _PROMISING * last.left:
            return


def _follow_closest(replays: Replays) -> None:
    best = replays.closest(lambda item: item.input_mistakes[0].frame, _PROMISING)
    if best and not replays.proven and best.left <= (replays.closest() or best).left:
        _follow(replays, best)


def _follow_each_geometry(replays: Replays, most_runs: int) -> None:
    """Goes on from the closest replay of each frame, since a wrong colour or filter can hide the right one."""
    closest: dict[str, Replay] = {}
    for item in sorted(replays.made, key=lambda item: item.left):
        if len(item.input_mistakes) == 1 and item.input_mistakes[0].frame:
            closest.setdefault(item.input_mistakes[0].frame, item)
    for best in closest.values():
        if (len(replays.made) < most_runs and not best.is_imitation) or best.left < _VERY_PROMISING:
            _follow(replays, best)
            replays.settle()


def _add_to_closest(common: list[Mistake], replays: Replays, at_most: float, times: int) -> None:
    """Adds one further mistake to the closest replay and fits its families again, up to that many times."""
    for _ in range(times):
        best = replays.closest(at_most=at_most)
        if not best or replays.proven:
            return
        taken = {item.step for item in best.input_mistakes}
        others = [item for item in common if item.step not in taken and not item.is_imitation]
        replays.try_each(_with(best.input_mistakes, item) for item in others[:_MOST_ADDED])
        better = replays.closest() or best
        if better is best:
            return
        for index, item in enumerate(better.input_mistakes):
            if item.freedom:
                replays.fit(better.input_mistakes, index)
        _follow_closest(replays)
        replays.settle()


def _fit_filter(run: ObservedRun, mistakes: Sequence[Mistake], replays: Replays) -> None:
    if any(item.step == GEOMETRY for item in mistakes):
        for item in itertools.islice(input_geometry.unchanged(run), 1):
            replays.fit((item,), 0)


def _fit_normalisation(run: ObservedRun, mistakes: Sequence[Mistake], replays: Replays) -> None:
    """Fits any scale and offset, in either order of the channels, from the closer start first."""
    if not any(item.step == SCALE for item in mistakes):
        return
    starts: list[tuple[float, Combination]] = []
    for swapped in (False, True):
        for seed in itertools.islice(input_scale.unchanged(run, swapped), _MOST_FITTED_INPUTS):
            swap = channel_order.of_pixels(run, seed.inputs) if swapped else None
            # In a grey picture, the swap changes nothing.
            if swap is None or digest_of(fed((swap,), run.feeds)) != digest_of(run.feeds):
                starts += _starts(replays, seed, swap)
    for _, start in sorted(starts, key=lambda entry: entry[0]):
        replays.fit(start, [item.step for item in start].index(SCALE))
        replays.settle()


def _starts(replays: Replays, seed: Mistake, swap: Mistake | None) -> Iterator[tuple[float, Combination]]:
    """Yields starts for that fit, each after the share of the distance that it leaves.

    One is the closest known normalisation. The other is a replay with a further mistake, if that is closer yet.
    """

    def suits(item: Replay) -> bool:
        is_usable = all(
            mistake.inputs == seed.inputs and (mistake.family or mistake.step != SCALE)
            for mistake in item.input_mistakes
        )
        return is_usable and any(mistake.step == CHANNELS for mistake in item.input_mistakes) == bool(swap)

    plain = replays.closest(
        lambda item: suits(item) and all(mistake.step in (CHANNELS, SCALE) for mistake in item.input_mistakes)
    )
    other = replays.closest(
        lambda item: (
            suits(item) and not item.is_imitation and all(mistake.is_common for mistake in item.input_mistakes)
        ),
        at_most=_PROMISING * min(plain.left if plain else 1, _PROMISING),
    )
    for best in [plain, *filter(None, [other])]:
        mistakes = best.input_mistakes if best else ()
        scale = next((mistake.family for mistake in mistakes if mistake.step == SCALE), None)
        start = _with(mistakes, seed.family.make(scale.start()) if seed.family and scale else seed)
        yield best.left if best else 1.0, _with(start, swap) if swap else start
