"""Outputs that the user recorded elsewhere, paired with the model's."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from trtlab.base.tensors import Spec, Tensors, cast, is_float, shape_text
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.feed import dumped, padded
from trtlab.feed.records import IN_MEMORY, Entry, Files, gather, spellings
from trtlab.formats.printed import slack_of_rounding
from trtlab.result import Comparison

# The types that raw bytes may be of, by how many bytes a value takes.
_FLOATS = {2: "float16", 4: "float32", 8: "float64"}
_INTEGERS = {1: "uint8", 4: "int32", 8: "int64"}


@dataclass
class Recorded:
    """Outputs by the model's names, with what printing may have lost and remarks on how they were read."""

    outputs: Tensors = field(default_factory=dict)
    slack: Tensors = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # For a final result, such as a picture, whose outputs are only inferred: how it compares with the reference.
    comparisons: list[Comparison] | None = None


class Observed:
    """The case's `observed` files, one set for each sample.

    What they hold under the name of one of `inputs` is a dumped input. `formats` are trtexec's, by tensor.
    `files` are those of the input samples, after which the observed ones may be named.
    `dynamic` are the outputs whose buffers may be sized for a larger shape.
    """

    def __init__(
        self,
        case: Case,
        output_count: int,
        sample_count: int,
        inputs: Collection[str] = (),
        formats: Mapping[str, str] | None = None,
        files: Files = (),
        dynamic: Collection[str] = (),
    ) -> None:
        self._dynamic = dynamic
        self._inputs = set(spellings(inputs))
        self._formats = formats
        buffers, outputs = dumped.split_off_inputs(case.observed, inputs)
        if not outputs:
            raise InputError("--observed holds only dumped inputs. Add the outputs that your deployment gave for them.")
        dumped.check(buffers, sample_count)
        self._samples = gather(outputs, "output", in_series=output_count == 1 and sample_count > 1, files=files)
        if len(self._samples) != sample_count:
            raise InputError(
                f"There are {sample_count} input samples but {len(self._samples)} observed. Give one for each input."
            )

    def read(
        self, index: int, expected: Tensors, dtypes: dict[str, str | None], lists: Sequence[Spec] = ()
    ) -> Recorded:
        """Returns one sample's outputs, shaped like `expected`. The length of those in `lists` depends on the data."""
        entries = self._samples[index].read()
        inputs = self._inputs - expected.keys()
        outputs = [entry for entry in entries if entry.loaded.name not in inputs]
        return fit_outputs(outputs or entries, expected, dtypes, lists, self._formats, self._dynamic)


def fit_outputs(
    entries: list[Entry],
    expected: Tensors,
    dtypes: dict[str, str | None],
    lists: Sequence[Spec] = (),
    formats: Mapping[str, str] | None = None,
    dynamic: Collection[str] = (),
) -> Recorded:
    """Gives each entry its output's name, type and shape. Raises InputError where that is ambiguous."""
    if not expected:
        raise InputError(
            "Every output of the model depends on random numbers, so yours cannot be judged. "
            "If that is dropout, export in eval mode."
        )
    sizes = {array.size for array in expected.values()}
    entries = [replace(entry, loaded=entry.loaded.sized(sizes)) for entry in entries]
    recorded = Recorded()
    specs = {spec.name: spec for spec in lists}
    for name, entry in _pair(entries, expected, dtypes, recorded.notes).items():
        if entry.loaded.form == "bytes" and expected[name].size and not entry.loaded.array.size:
            # It may as well be a write that failed as a list that lost every detection.
            raise InputError(f"{entry.origin} is empty. Save it again; if {name} really is empty, use numpy.save.")
        like = _with_its_length(entry, expected[name], specs[name]) if name in specs else expected[name]
        stated = (formats or {}).get(name, "")
        readings = [padded.unpadded(entry.loaded, like, dtypes[name], stated)]
        if name in dynamic and name not in specs:
            readings.append(padded.front_of(entry.loaded, like, dtypes[name]))
        found = padded.nearest(readings, like)
        if found:
            array, remark = found
            recorded.notes.append(remark)
        else:
            array = _typed(entry, name, like, dtypes[name], recorded.notes)
        shape = _shape(entry, array, name, like)
        recorded.outputs[name] = array.reshape(shape)
        slack = _slack(entry, array, expected[name])
        if slack is not None:
            recorded.slack[name] = cast(slack, np.float32).reshape(shape)
    return recorded


def _types_like(expected: np.ndarray) -> dict[int, str]:
    return _FLOATS if is_float(expected) else _INTEGERS


def _with_its_length(entry: Entry, expected: np.ndarray, spec: Spec) -> np.ndarray:
    """Returns an array like `expected` but as long as the entry, which may hold more or fewer boxes."""
    array = entry.loaded.array
    width = np.dtype(spec.dtype or expected.dtype).itemsize if entry.loaded.form == "bytes" else 1
    # Bytes that fit the whole list in another type are more likely that than a list of half or twice the length.
    other_type = width > 1 and any(array.size == expected.size * size for size in _types_like(expected))
    open_axes = [axis for axis in range(expected.ndim) if spec.shape is None or isinstance(spec.shape[axis], str)]
    if array.ndim > 1 or other_type or not open_axes:
        return expected
    # An open axis of one is more likely the batch.
    axis = max(open_axes, key=lambda axis: (expected.shape[axis] != 1, -axis))
    length, rest = divmod(array.size, width * max(1, int(np.delete(expected.shape, axis).prod())))
    shape = (*expected.shape[:axis], length, *expected.shape[axis + 1 :])
    return expected if rest else np.empty(shape, expected.dtype)


def _slack(entry: Entry, array: np.ndarray, expected: np.ndarray) -> np.ndarray | None:
    """Returns how far printing, or rounding to a few decimals before it, may have moved each value."""
    printed = entry.loaded.slack
    if printed is not None:  # the array may be only the front of what was printed
        printed = printed.reshape(-1)[: array.size].reshape(array.shape)
    if not is_float(expected):  # an integer loses digits only in a form like 1.5e+06
        return None if printed is None else np.floor(printed)
    if printed is not None:
        return np.maximum(printed, slack_of_rounding(array, printed))
    rounded = slack_of_rounding(array) if is_float(array) else 0.0
    return np.full(array.shape, rounded) if rounded else None


def _pair(entries: list[Entry], expected: Tensors, dtypes: dict[str, str | None], notes: list[str]) -> dict[str, Entry]:
    """Returns the entry for each output: by name, or else by shape."""
    known = spellings(expected)
    outputs = ", ".join(f"{name} ({shape_text(array.shape)})" for name, array in expected.items())
    paired: dict[str, Entry] = {}
    strangers = []
    for entry in entries:
        name = known.get(entry.loaded.name or "")
        if name in paired or (entry.named and not name):
            problem = "twice" if name else f"but the model's outputs are {outputs}"
            raise InputError(f"{entry.loaded.name} was given as observed, {problem}. Name each output once.")
        if name:
            paired[name] = entry
        else:
            strangers.append(entry)

    free = [name for name in expected if name not in paired]
    if len(strangers) == len(free) == 1:
        return paired | {free[0]: strangers[0]}
    fits = [[name for name in free if _fits(entry, expected[name], dtypes[name])] for entry in strangers]
    # A tuple of arrays is in the order that the model returns them; files may be in any.
    in_order = len(strangers) == len(free) and all(entry.origin == IN_MEMORY for entry in strangers)
    for position, (entry, names) in enumerate(zip(strangers, fits, strict=True)):
        if in_order and len(names) > 1 and free[position] in names:
            paired[free[position]] = entry
        elif len(names) == 1 and fits.count(names) == 1:
            paired[names[0]] = entry
        elif not names and paired and entry.loaded.name:
            notes.append("The observed file holds tensors that are not outputs of the model; they were left out.")
        else:
            raise InputError(
                f"{entry.origin} does not show by name or shape which of the model's outputs it is: {outputs}. "
                f"Name it, as in --observed {(names or free or list(expected))[0]}=FILE."
            )
    return paired


def _fits(entry: Entry, expected: np.ndarray, dtype: str | None) -> bool:
    array = entry.loaded.array
    if entry.loaded.form == "bytes":
        return array.size == expected.size * np.dtype(dtype or "float32").itemsize
    return array.size == expected.size if array.ndim <= 1 else array.squeeze().shape == expected.squeeze().shape


def _typed(entry: Entry, name: str, expected: np.ndarray, dtype: str | None, notes: list[str]) -> np.ndarray:
    array = entry.loaded.array
    form = entry.loaded.form
    if form == "image":
        raise InputError(f"{entry.origin} is a picture, which has lost the output's values. Save them with numpy.save.")
    if form == "text":
        return cast(array, np.float32) if is_float(expected) else array
    if form == "typed":
        return array
    own = np.dtype(dtype or expected.dtype)
    if array.size == expected.size * own.itemsize:
        return array.view(own)
    width, rest = divmod(array.size, max(1, expected.size))
    if not rest and (other := _types_like(expected).get(width)):
        notes.append(f"An observed file's size fits {other} and not the model's {own}, so it was read as {other}.")
        return array.view(other)
    raise InputError(
        f"{entry.origin} holds {array.size:,} bytes, but {name} ({shape_text(expected.shape)}, {own}) takes "
        f"{expected.size * own.itemsize:,}. Dump exactly the output's buffer."
    )


def _shape(entry: Entry, array: np.ndarray, name: str, expected: np.ndarray) -> tuple[int, ...]:
    """Returns the shape to give the array. A wrong shape that the file states is kept, since it is a finding."""
    flat = array.squeeze().ndim <= 1
    if array.size == expected.size and (flat or array.squeeze().shape == expected.squeeze().shape):
        return expected.shape
    lacks_an_axis = any(size > 1 and array.size * size == expected.size for size in expected.shape)
    if is_float(expected) and not is_float(array) and lacks_an_axis:
        raise InputError(
            f"{entry.origin} holds class labels, but {name} ({shape_text(expected.shape)}) holds scores. "
            "Save the output before argmax."
        )
    if array.ndim <= 1 < expected.ndim:
        hint = (
            " Look for empty cells, an index column, and commas inside numbers." if entry.loaded.form == "text" else ""
        )
        raise InputError(
            f"{entry.origin} holds {array.size:,} values, but {name} ({shape_text(expected.shape)}) has "
            f"{expected.size:,}. Save the whole output and nothing else, for the same input.{hint}"
        )
    return array.shape
