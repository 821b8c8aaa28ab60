"""Replays mistakes against one wrong result. Each costs a plain run, and only the closest is held against its band."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import numpy as np

from trtlab import thresholds
from trtlab.base.background import side_by_side
from trtlab.base.tensors import Tensors, cast, digest_of, is_float
from trtlab.diagnose.caller.mistakes import fitting
from trtlab.diagnose.caller.mistakes.mistake import Mistake
from trtlab.numerics import replay

# Mistakes made together, in the order in which they happen.
Combination = tuple[Mistake, ...]

# A replay that leaves this little of the distance is judged at once, and others when their round is over.
_AT_ONCE = 0.01
# A replay is judged only if it is this much closer than every one that was refuted.
_WORTH_JUDGING = 0.9


@dataclass(frozen=True)
class Reading:
    """The wrong result, as it was recorded or with a misreading undone."""

    outputs: Tensors
    slack: Tensors = field(default_factory=dict)
    mistake: Mistake | None = None


@dataclass(frozen=True)
class Replay:
    """What came of replaying some mistakes of the input."""

    input_mistakes: Combination
    reading: Reading
    distance: float
    # The distance to the wrong result, over that of the right result.
    left: float
    # It was fitted, and the fit would have done about as well on the result of another fault.
    fits_anything: bool = False

    @property
    def mistakes(self) -> Combination:
        """The mistakes of the input, followed by any misreading of the output."""
        return (*self.input_mistakes, *filter(None, [self.reading.mistake]))

    @property
    def id(self) -> str:
        """The cause that it is reported as, which is that of the first mistake."""
        return self.mistakes[0].id

    @property
    def words(self) -> str:
        """All its mistakes, in words."""
        return ", and ".join(item.words for item in self.mistakes)

    @property
    def is_imitation(self) -> bool:
        """Whether one of its mistakes can only come close, and so proves nothing."""
        return any(item.is_imitation for item in self.input_mistakes)


@dataclass(frozen=True)
class _WrongInput:
    mistakes: Combination
    feeds: Tensors
    key: tuple[str, str]


def fed(mistakes: Combination, feeds: Tensors) -> Tensors:
    """Returns what the network gets in the place of `feeds` after these mistakes."""
    with np.errstate(all="ignore"):
        for mistake in mistakes:
            feeds = mistake.feed(feeds) if mistake.feed else feeds
    return feeds


class Replays:
    """The replays that were made against one wrong result.

    Args:
        feeds: the right input.
        right: the result of that input.
        readings: the wrong result as recorded, and then with misreadings undone. Those go with common mistakes only.
        compute: gives the result of an input, or None if the model fails on it.
        confirm: says whether an input gives a reading exactly enough.
        listed: the outputs whose rows may change places.
        width: how many inputs may be computed at once.
    """

    def __init__(
        self,
        feeds: Tensors,
        right: Tensors,
        readings: Sequence[Reading],
        compute: Callable[[Tensors], Tensors | None],
        confirm: Callable[[Tensors, Reading], bool],
        listed: Set[str] = frozenset(),
        width: int = 1,
    ) -> None:
        self._feeds = feeds
        self._right = right
        self._compute = compute
        self._confirm = confirm
        self._listed = listed
        self._width = width
        self._readings = [(reading, replay.distance(reading.outputs, right)) for reading in readings]
        self._right_input = digest_of(feeds)
        self._seen: set[tuple[str, str]] = set()
        self._refuted = thresholds.REPLAY_CLOSER / _WORTH_JUDGING
        self.made: list[Replay] = []
        self.proven: Replay | None = None

    def closest(self, suits: Callable[[Replay], object] = lambda item: True, at_most: float = 1) -> Replay | None:
        """Returns the closest replay that `suits` and leaves less than `at_most` of the distance, or None."""
        near = (item for item in self.made if item.left < at_most and suits(item))
        return min(
            near,
            key=lambda item: item.left * thresholds.CLOSER_FOR_EACH_MISTAKE ** len(item.input_mistakes),
            default=None,
        )

    def try_each(self, combinations: Iterable[Combination], most_runs: float = np.inf) -> None:
        """Replays the combinations until one is proven, or `most_runs` replays have been made in all."""

        def is_over() -> bool:
            return bool(self.proven) or len(self.made) >= most_runs

        wanted = itertools.takewhile(lambda _: not is_over(), combinations)
        inputs = filter(None, map(self._new_input, wanted))
        for wrong, outputs in side_by_side(lambda item: (item, self._compute(item.feeds)), inputs, self._width):
            if is_over():  # a run that was made ahead is dropped, so that the width changes no result
                return
            made = self._add(wrong, outputs, misread_too=True)
            if made and made.left <= _AT_ONCE:
                self.settle()

    def make(self, mistakes: Combination, misread_too: bool = True) -> Replay | None:
        """Replays the mistakes. Returns None if they change nothing, were replayed before, or make the model fail."""
        wrong = self._new_input(mistakes)
        return self._add(wrong, self._compute(wrong.feeds), misread_too) if wrong else None

    def _new_input(self, mistakes: Combination) -> _WrongInput | None:
        feeds = fed(mistakes, self._feeds)
        # Mistakes of different kinds can give the same input, and are then each other's rivals.
        key = (mistakes[0].id, digest_of(feeds))
        return None if key[1] == self._right_input or key in self._seen else _WrongInput(mistakes, feeds, key)

    def _add(self, wrong: _WrongInput, outputs: Tensors | None, misread_too: bool) -> Replay | None:
        if wrong.key in self._seen:
            return None
        self._seen.add(wrong.key)
        mistakes = wrong.mistakes
        if outputs is None:
            return None
        _, plain_gap = self._readings[0]
        is_typed = mistakes[-1].id == "input-dtype"
        # Bytes of the wrong type leave nothing of the output. Otherwise, undoing a misreading must bring it closer.
        readings = [(reading, gap) for reading, gap in self._readings if is_typed or gap <= plain_gap]
        if not (misread_too and all(item.is_common for item in mistakes)):
            readings = readings[:1]
        ways = []
        for reading, gap in readings:
            distance = replay.distance(reading.outputs, outputs)
            ways.append(Replay(mistakes, reading, distance, distance / gap if gap else np.inf))
        self.made.append(
            min(ways, key=lambda way: way.left * (thresholds.CLOSER_FOR_A_MISREADING if way.reading.mistake else 1))
        )
        return self.made[-1]

    def settle(self) -> None:
        """Judges the closest replay if it is close enough, and sets `proven` if it holds."""
        best = self.closest(lambda item: not item.is_imitation)
        if best and not self.proven and best.left < _WORTH_JUDGING * self._refuted:
            self.proven = best if self.confirms(best) else None
            self._refuted = best.left

    def confirms(self, made: Replay) -> bool:
        """Returns whether the replay gives the wrong result within the band."""
        return made.left <= thresholds.REPLAY_CLOSER and self._confirm(
            fed(made.input_mistakes, self._feeds), made.reading
        )

    def fit(self, mistakes: Combination, index: int) -> None:
        """Fits the family of the mistake at `index`, and replays the result. The others stay as they are."""
        family = mistakes[index].family
        if not family or self.proven:
            return
        recorded, _ = self._readings[0]
        residuals = fitting.Residuals(recorded.outputs, self._right, self._listed)
        start = family.start()
        if residuals.size < thresholds.VALUES_FOR_EACH_PARAMETER * len(start):
            return
        key = (f"fit of {mistakes[index].id}", digest_of(fed(mistakes, self._feeds)))
        if key in self._seen:
            return
        self._seen.add(key)

        def mistakes_with(changed: Mistake) -> Combination:
            return (*mistakes[:index], changed, *mistakes[index + 1 :])

        def residuals_of(feeds: Tensors) -> np.ndarray:
            return residuals(self._compute(feeds) or self._right)

        def residuals_at(parameters: np.ndarray) -> np.ndarray:
            changed = replace(mistakes[index], feed=family.feed(parameters)) if family.feed else family.make(parameters)
            return residuals_of(fed(mistakes_with(changed), self._feeds))

        found = fitting.fit(residuals_at, start)
        if np.array_equal(found.parameters, start):
            return
        made = self.make(mistakes_with(family.make(found.parameters)), misread_too=False)
        if made and made.left < 2 * thresholds.REPLAY_CLOSER:
            left = np.linalg.norm(found.residuals) / (np.linalg.norm(residuals(self._right)) or 1)
            others = (
                residuals_of(feeds) - found.residuals for feeds in _disturbed(fed(made.input_mistakes, self._feeds))
            )
            # An imitation is only ever suspected, so it need not beat them by as much.
            margin = 1.5 if made.is_imitation else thresholds.BEYOND_IMITATION
            self.made[-1] = replace(made, fits_anything=bool(margin * left >= min(map(found.leaves_of, others))))


def _disturbed(feeds: Mapping[str, np.ndarray]) -> Iterable[Tensors]:
    """Yields the input changed a little in two ways that no family holds: by noise, and by its own reverse."""
    random = np.random.default_rng(0)
    for change in (lambda x: x.std() * random.standard_normal(x.shape), lambda x: np.flip(x) - x):
        yield {
            name: cast(array + 0.1 * change(cast(array, np.float32)), array.dtype) if is_float(array) else array
            for name, array in feeds.items()
        }
