"""The order in which slips of the input are replayed: the likely ones first, and then on from whatever came close."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from trtlab.base.tensors import digest_of
from trtlab.diagnose.mistake import CHANNELS, GEOMETRY, LAYOUT, SCALE, Mistake, ObservedRun
from trtlab.diagnose.mistakes import (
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
from trtlab.diagnose.replays import Combination, Replay, Replays, fed

MISTAKES: tuple[Callable[[ObservedRun], Iterator[Mistake]], ...] = (
    output_layout.mistakes,
    output_dtype.mistakes,
    output_activation.mistakes,
    binding_order.mistakes,
    channel_order.mistakes,
    input_scale.mistakes,
    input_layout.mistakes,
    partial_input.mistakes,
    input_dtype.mistakes,
    input_geometry.mistakes,
)
# A replay that leaves less of the distance than this is worth going on from.
_PROMISING, _VERY_PROMISING = 0.9, 0.6
_MOST_CLIMBS, _MOST_ADDITIONS, _MOST_FITTED_INPUTS = 8, 3, 4


def known_mistakes(run: ObservedRun) -> list[Mistake]:
    """Slips of the input, which have a `feed`, and misreadings of the output, which have an `undo`."""
    return [item for mistakes in MISTAKES for item in mistakes(run)]


def search(run: ObservedRun, slips: Sequence[Mistake], replays: Replays, most_runs: int) -> Replay | None:
    """The replay that is proven, if any. Past `most_runs`, it goes on only from replays that came close."""
    common = [item for item in slips if item.is_common]
    rounds: tuple[Callable[[], None], ...] = (
        lambda: replays.try_each(((item,) for item in common), most_runs),
        lambda: replays.try_each(((item,) for item in slips if not item.rare), most_runs),
        lambda: _add_to_closest(common, replays, _PROMISING, 1),
        lambda: replays.try_each(itertools.chain(_together(common), ((item,) for item in slips)), most_runs),
        lambda: _fit(run, slips, replays),
        lambda: _add_to_closest(common, replays, _VERY_PROMISING, _MOST_ADDITIONS),
    )
    for replay_some in rounds:
        replay_some()
        _climb(replays)
        replays.settle()
        if replays.proven:
            break
    return replays.proven


def _together(common: list[Mistake]) -> Iterator[Combination]:
    """In twos and threes. Geometries are too many for that, and are added only to what came close."""
    steps = {step: [item for item in common if item.step == step] for step in sorted({m.step for m in common})}
    steps.pop(GEOMETRY, None)
    # An image straight from OpenCV is BGR, 0 to 255 and HWC at once.
    usual = [steps.get(CHANNELS, [])[:2], steps.get(SCALE, [])[:3], steps.get(LAYOUT, [])[:1]]
    for some in (usual[:2], usual[1:], usual[::2], usual):
        yield from itertools.product(*some)
    for first, second in itertools.combinations(steps.values(), 2):
        yield from itertools.product(first, second)
    yield from itertools.product(usual[0], steps.get(SCALE, []), usual[2])


def _with(slips: Combination, more: Mistake) -> Combination:
    """`more` takes the place of any other at its step."""
    return tuple(sorted([*(item for item in slips if item.step != more.step), more], key=lambda item: item.step))


def _climb(replays: Replays) -> None:
    """From the closest geometry to its neighbours, for as long as that leads closer."""
    for _ in range(_MOST_CLIMBS):
        best = replays.closest(lambda item: item.slips[0].nearby)
        if not best or best.left > _PROMISING or best is not replays.closest() and best.left > _VERY_PROMISING:
            return
        assert best.slips[0].nearby is not None
        replays.try_each(_with(best.slips, other) for other in best.slips[0].nearby())
        if replays.closest(lambda item: item.slips[0].nearby) is best:
            return


def _add_to_closest(common: list[Mistake], replays: Replays, at_most: float, times: int) -> None:
    """One further slip on top of the closest replay, and then its families fitted again."""
    for _ in range(times):
        best = replays.closest()
        if not best or best.left > at_most or replays.proven:
            return
        taken = {item.step for item in best.slips if not item.is_imitation}
        others = [item for item in common if item.step not in taken and not item.is_imitation]
        replays.try_each(_with(best.slips, item) for item in others[: len(common) if times > 1 else 40])
        _climb(replays)
        replays.settle()
        if (better := replays.closest() or best) is best:
            return
        for index, item in enumerate(better.slips):
            if item.freedom:
                replays.fit(better.slips, index)


def _fit(run: ObservedRun, slips: Sequence[Mistake], replays: Replays) -> None:
    """A letterbox's colour; any normalisation, in either order of channels; and another filter's shift."""
    best = replays.closest(lambda item: item.slips[0].step == GEOMETRY)
    if best and best.left < _PROMISING:
        replays.fit(best.slips, 0)
        _climb(replays)
        replays.settle()
    for start in _normalisations(run, replays):
        replays.fit(start, [item.step for item in start].index(SCALE))
        replays.settle()
    if any(item.step == GEOMETRY for item in slips):
        for item in itertools.islice(input_geometry.unchanged(run), 1):
            replays.fit((item,), 0)


def _normalisations(run: ObservedRun, replays: Replays) -> list[Combination]:
    """Where their fits start: at the closest replay of each order of channels, and the closer of those first."""
    starts: list[tuple[float, Combination]] = []
    for swapped in (False, True):
        for seed in itertools.islice(input_scale.unchanged(run, swapped), _MOST_FITTED_INPUTS):
            swap = channel_order.of_pixels(run, seed.inputs) if swapped else None
            if swap and digest_of(fed((swap,), run.feeds)) == digest_of(run.feeds):  # the picture is grey
                continue

            def suits(item: Replay, seed: Mistake = seed, swapped: bool = swapped) -> bool:
                steps = {slip.step for slip in item.slips}
                is_usable = all(s.inputs == seed.inputs and (s.family or s.step != SCALE) for s in item.slips)
                is_plain = item.left < _VERY_PROMISING or steps <= {CHANNELS, SCALE}
                return is_usable and is_plain and not item.is_imitation and (CHANNELS in steps) == swapped

            best = replays.closest(suits)
            start = _with(best.slips, swap) if best and swap else best.slips if best else (swap,) if swap else ()
            scale = next((item.family for item in start if item.step == SCALE), None)
            assert seed.family is not None
            seed = seed.family.make(scale.start()) if scale else seed
            starts.append((best.left if best else 1.0, _with(start, seed)))
    return [start for _, start in sorted(starts, key=lambda entry: entry[0])]
