"""The user tells what the network got: as a dump of its input buffer, or as their own guess at the preprocessing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from trtlab import thresholds
from trtlab.base.tensors import Tensors, cast, digest_of, finite, is_float
from trtlab.diagnose.caller import rerun
from trtlab.diagnose.caller.doubt import dumps_of
from trtlab.diagnose.caller.mistakes.input_difference import difference_of
from trtlab.diagnose.caller.mistakes.mistake import into_buffer
from trtlab.diagnose.evidence import Diagnosis, Evidence
from trtlab.errors import InputError
from trtlab.feed import padded
from trtlab.feed.functions import load_function
from trtlab.feed.preprocess import SUSPECT, returned
from trtlab.formats import prepared
from trtlab.formats.loaded import Loaded
from trtlab.numerics import chance, replay
from trtlab.numerics.measure import deviation
from trtlab.result import Cause, Finding

DUMP_IT = "Dump the input buffer just before inference, and add it as --observed NAME=FILE, with the input's name."
# What a raw dump of another size than the input may hold, by whether that is of floats.
_TYPES = {True: ("uint8", "float16", "float32", "float64"), False: ("int32", "int64")}
_NO_INPUTS = (
    "The input that trtexec dumped is not yours, and looks like the random one that it makes up without --loadInputs. "
    f"{prepared.FOLDER}/{prepared.COMMANDS} in the result folder has the command and the files."
)


@dataclass(frozen=True)
class Known:
    """The diagnosis from the user's dump and their guess."""

    diagnosis: Diagnosis
    # Every input was dumped, and each is as it should be.
    is_right: bool = False


def is_right(evidence: Evidence, dumps: Mapping[str, Loaded]) -> bool:
    """Returns whether there are dumps, and they hold the right values, however those are stored."""
    for name, dump in dumps.items():
        right = evidence.trial.feeds[name]
        if not _is_same(_as_meant(dump, right), right, dump):
            return False
    return bool(dumps)


def examine(evidence: Evidence) -> Known:
    """Tests the user's guess and their dump. The dump's finding counts, unless the guess is proven."""
    guess = _suspected(evidence) if evidence.case.suspect else Diagnosis()
    dumps = dumps_of(evidence)
    if not dumps:
        return Known(guess)
    dump = _dumped(evidence, dumps)
    is_sound = is_right(evidence, dumps)
    is_settled = guess.finding is not None and guess.finding.cause.proof == "reproduced"
    best = guess if is_settled or not dump.finding else dump
    whole = dumps.keys() == evidence.trial.feeds.keys()
    return Known(replace(best, experiments=[*guess.experiments, *dump.experiments]), is_sound and whole)


def _dumped(evidence: Evidence, dumps: dict[str, Loaded]) -> Diagnosis:
    """Tests whether the dumped input is wrong, and whether it gives the user's output."""
    trial = evidence.trial
    ways = list(_ways(dumps, trial.feeds))
    seen = next((feeds for feeds in ways if _gives(evidence, feeds)), None)
    # That right values went in as the wrong bytes is only a guess, which a few labels cannot prove.
    if is_right(evidence, dumps) and (seen is None or _could_be_chance(evidence, len(ways))):
        return Diagnosis(experiments=["The input buffer that you dumped holds the right values."])
    got = seen or trial.feeds | {name: _as_meant(item, trial.feeds[name]) for name, item in dumps.items()}
    found = difference_of(rerun.observed_run(evidence), got)
    experiments = [f"The input buffer that you dumped differs from the right one: {found.words}."]
    if not found.mistakes and any(item.is_dump and _looks_random(got[name]) for name, item in dumps.items()):
        return Diagnosis(Finding(None, Cause("unknown", "suspected", _NO_INPUTS)), experiments, doubt=_NO_INPUTS)
    if seen is not None:
        experiments.append("Run on that buffer, the reference gives your output within the band.")
        return rerun.proven(evidence, found.id, found.words, found.mistakes, seen, experiments)
    experiments.append("Run on that buffer, the reference gives yet another output than yours.")
    summary = (
        f"Your dumped input is wrong: {found.words}. But that alone does not give your output, so there is a second "
        "fault, or the dump is of another run. Mend this one, and record both again."
    )
    cause = Cause(found.id, "suspected", summary, rerun.correction_of(found.mistakes))
    doubt = rerun.doubt_of(found.words, found.mistakes)
    return Diagnosis(Finding("caller", cause), experiments, tensors={"seen": got}, doubt=doubt)


def _suspected(evidence: Evidence) -> Diagnosis:
    """Tests whether the input that the user's --suspect function makes gives their output."""
    trial = evidence.trial
    named = _made_by_suspect(evidence)
    if not named:
        return Diagnosis(experiments=["Your --suspect function gives no input of the model for this sample."])
    ways = list(_ways(named, trial.feeds))
    seen = next((feeds for feeds in ways if _gives(evidence, feeds)), None)
    if seen is None:
        results = filter(None, (rerun.plain(evidence, feeds) for feeds in ways))
        gap = replay.distance(trial.outputs, trial.band.expected)
        left = min((replay.distance(trial.outputs, outputs) for outputs in results), default=gap) / (gap or 1)
        why = "gives the right input" if not ways else "does not give your output"
        share = f", though it accounts for {replay.share_explained(left)}" if left < 0.7 else ""
        return Diagnosis(experiments=[f"Your suspicion is refuted: the --suspect function {why}{share}."])
    found = difference_of(rerun.observed_run(evidence), seen)
    experiments = ["Run on what your --suspect function makes, the reference gives your output within the band."]
    if _could_be_chance(evidence, len(ways)):
        summary = (
            f"Your suspicion fits, that {found.words}. But your output has too few telling values to rule out other "
            "faults. Record a larger batch, or a tensor from before the last layer."
        )
        return Diagnosis(Finding(None, Cause(found.id, "suspected", summary)), experiments)
    return rerun.proven(evidence, found.id, f"as you suspected, {found.words}", found.mistakes, seen, experiments)


def _made_by_suspect(evidence: Evidence) -> dict[str, Loaded]:
    """Returns what the --suspect function makes, by the model's input names. Empty if it fails, or makes no input."""
    case = evidence.case
    names = evidence.trial.feeds.keys()
    assert case.suspect is not None
    path = evidence.samples.path(evidence.trial.sample)
    if not path:
        return {}
    try:
        items = returned(load_function(case.suspect, SUSPECT, case.timeout), path, SUSPECT)
    except InputError:  # it ran on the first sample, and the verdict must not be lost for it now
        return {}
    named = {item.name or name: item for item, name in zip(items, names, strict=False)}
    if named.keys() <= names:
        return named
    # A PyTorch model's inputs may be called anything, so there the order decides.
    return dict(zip(names, items, strict=False)) if evidence.model.torch else {}


def _could_be_chance(evidence: Evidence, tries: int) -> bool:
    return chance.could_be_chance(evidence.trial.band, evidence.trial.outputs, tries, evidence.trial.slack)


def _gives(evidence: Evidence, feeds: Tensors) -> bool:
    return rerun.gives(evidence, feeds, evidence.trial.outputs, evidence.trial.slack)


def _ways(items: Mapping[str, Loaded], right: Tensors) -> Iterator[Tensors]:
    """Yields the wrong inputs that the arrays can have become: by their values, their bytes, or at their own size."""
    seen = {digest_of(right)}
    for way in (_as_meant, _as_bytes, _at_own_size):
        feeds = right | {name: way(item, right[name]) for name, item in items.items()}
        digest = digest_of(feeds)
        if digest not in seen:
            seen.add(digest)
            yield feeds


def _as_meant(item: Loaded, right: np.ndarray) -> np.ndarray:
    """Returns the array's values in the type and shape of the right input."""
    array = item.array
    found = padded.unpadded(item, right, None, "")
    if found:
        array = found[0]
    elif item.form == "bytes":
        types = [kind for kind in _TYPES[is_float(right)] if np.dtype(kind).itemsize * right.size == array.size]
        array = array.view(types[0]) if types and array.size != right.nbytes else into_buffer(array, right)
    return into_buffer(cast(array, right.dtype), right)


def _as_bytes(item: Loaded, right: np.ndarray) -> np.ndarray:
    """Returns the input's buffer with the array's bytes copied into it, as they lie in memory."""
    return _as_meant(item, right) if item.form == "text" else into_buffer(item.array.ravel("K"), right)


def _at_own_size(item: Loaded, right: np.ndarray) -> np.ndarray:
    """Returns the array's values in its own shape, which a dynamic model takes."""
    array = item.array[None] if item.array.ndim == right.ndim - 1 > 0 else item.array
    is_shaped = item.form == "typed" and array.ndim == right.ndim
    return np.ascontiguousarray(cast(array, right.dtype)) if is_shaped else _as_meant(item, right)


def _is_same(got: np.ndarray, right: np.ndarray, item: Loaded) -> bool:
    """Returns whether the values are equal, but for digits lost to another order of arithmetic, printing or FP16."""
    if not is_float(right):
        return np.array_equal(got, right)
    size = finite(np.abs(cast(right, np.float32)))
    printed = 0 if item.slack is None else np.max(item.slack)
    tolerance = thresholds.DUMP_OWN_SHARE * size + thresholds.DUMP_PEAK_SHARE * size.max(initial=0) + printed
    return bool(np.all(deviation(got, right) <= tolerance))


def _looks_random(array: np.ndarray) -> bool:
    """Returns whether the values look like trtexec's random input, which is drawn evenly from -1 to 1."""
    values = cast(array, np.float64).reshape(-1)
    return bool(np.abs(values).max() <= 1 and abs(values.std() - 3**-0.5) < 0.1 and np.diff(values).std() > 0.65)
