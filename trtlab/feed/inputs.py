"""A model's input samples."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trtlab.base.parsers import Stream
from trtlab.base.tensors import Shapes, Spec, Tensors, cast, shape_text
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.feed import picture, synthetic
from trtlab.feed.deployment import with_shapes_by_input
from trtlab.feed.preprocess import input_samples
from trtlab.feed.records import Entry, Files, spellings


class Samples:
    """Reads each sample when it is asked for, so that a large folder need not fit in memory.

    `optional` inputs may be left out. `float_type` is for inputs whose type neither the model nor the file says.
    With `loose_names`, the names in a file need not be the model's.
    """

    def __init__(
        self,
        case: Case,
        specs: Sequence[Spec],
        optional: Collection[str] = (),
        float_type: str = "float32",
        loose_names: bool = False,
    ) -> None:
        case = with_shapes_by_input(case, specs)
        self._case = case
        self._float_type = float_type
        self._loose_names = loose_names
        self._specs = {spec.name: spec for spec in specs}
        self._required = [name for name in self._specs if name not in optional]
        self._added: dict[int, Tensors] = {}
        self._is_streamed = any(isinstance(source.value, Stream) for source in case.inputs)
        # How many images of a last batch were left out.
        self.dropped = 0
        # Remarks on how the samples were read, each once and in order.
        self.notes: dict[str, None] = {}
        self.from_images = False
        # False once an image was resized or decoded here, which each library does a little differently.
        self.exact = True
        for name, shape in case.shapes.items():
            if name not in self._specs or not self._specs[name].admits(shape):
                raise InputError(f"shapes gives {name}:{shape_text(shape)}, but the model takes {self._takes()}.")
        if case.inputs:
            self._samples = input_samples(case, specs, self._required or list(self._specs)[:1])
            self.labels = [sample.label for sample in self._samples]
            self.first = self._read(0)
            if self._is_streamed and len(self) > 1:
                self._drop_short_batch()
        else:
            self.labels = [f"random, seed {case.seed}"]
            self.first = self._random()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Tensors:
        return self.first if index == 0 else self._added.get(index) or self._read(index)

    def __iter__(self) -> Iterator[Tensors]:
        return (self[index] for index in range(len(self)))

    def path(self, index: int) -> Path | None:
        """Returns the file that a sample comes from. Arrays in memory and samples that trtlab made have none."""
        return self._samples[index].path if self._case.inputs and index not in self._added else None

    @property
    def files(self) -> Files:
        """The `path` of each sample that was given."""
        return [self.path(index) for index in range(self.given)]

    @property
    def given(self) -> int:
        """How many samples there are, not counting those that `add` has added."""
        return len(self) - len(self._added)

    @functools.cached_property
    def are_files(self) -> bool:
        """Whether each sample has a file of its own, by whose name its label can be found."""
        return len(set(self.files) - {None}) == self.given

    def images_in(self, index: int) -> int:
        """Returns how many images a sample holds. An image file that was repeated to fill a batch is one."""
        first = next(iter(self[index].values()), None)
        return 1 if self.from_images or first is None or first.ndim < 2 else len(first)

    def truth(self, index: int) -> Any:
        """Returns the labels that an iterator gave with the sample, if it did."""
        read = self._samples[index].truth if self._case.inputs else None
        return read() if read else None

    def add(self, label: str, feeds: Tensors) -> None:
        """Adds a sample that trtlab made, unless one of that label is there."""
        if label not in self.labels:
            self._added[len(self)] = feeds
            self.labels.append(label)

    def note(self, text: str) -> None:
        """Tells the reader of the page how the samples were read."""
        self.notes[text] = None

    def _random(self) -> Tensors:
        case = self._case
        shapes = case.max_shapes | case.opt_shapes | case.shapes
        specs = [self._spec(name, shapes) for name in self._specs if name in self._required or name in case.shapes]
        if specs:
            self.note("No input was given, so seeded random data was used. A fault may need real data to show.")
        return synthetic.random_feeds(specs, case.seed)

    def _drop_short_batch(self) -> None:
        """Leaves out a DataLoader's short last batch if the model takes only full ones."""
        name, entry = next(iter(self._assign(self._samples[-1].read()).items()))
        spec = self._specs[name]
        last = entry.loaded.array.shape
        first = self.first[name].shape if name in self.first else last
        is_open = spec.admits(last) if spec.shape else 0 in self._case.dynamic_axes.get(name, ())
        if last[1:] == first[1:] and last < first and not is_open:
            self.dropped = last[0]
            del self._samples[-1], self.labels[-1]
            self.note(f"The last batch was left out: it holds {last[0]}, and the model takes {first[0]}.")

    def _read(self, index: int) -> Tensors:
        entries = self._assign(self._samples[index].read())
        if missing := [name for name in self._required if name not in entries]:
            raise InputError(f"No input was given for {', '.join(missing)}. Add --input {missing[0]}=FILE.")
        return {name: self._fit(entries[name], name) for name in self._specs if name in entries}

    def _assign(self, entries: list[Entry]) -> dict[str, Entry]:
        """Returns the entry for each input: by its name or, where it has none, in the model's order."""
        known = spellings(self._specs)
        assigned: dict[str, Entry] = {}
        nameless = []
        has_all = self._specs.keys() <= {known.get(entry.loaded.name or "") for entry in entries}
        for entry in entries:
            name = known.get(entry.loaded.name or "")
            if name in assigned:
                raise InputError(f"{name} was given twice. For several samples, give a folder.")
            if name:
                assigned[name] = entry
            elif has_all and entry.loaded.name and not entry.named:  # a tokeniser gives more than many models take
                self.note("An input file holds tensors that the model does not take; they were left out.")
            elif entry.loaded.name is None or (self._loose_names and not entry.named):
                nameless.append(entry)
            else:
                raise InputError(
                    f"{entry.origin} is for an input named {entry.loaded.name}, but the model takes {self._takes()}. "
                    f"Name it, as in --input {next(iter(self._specs), 'NAME')}=FILE."
                )
        free = [name for name in self._specs if name not in assigned]
        if len(nameless) > len(free):
            raise InputError(f"{len(entries)} inputs were given, but the model takes {self._takes()}. Remove the rest.")
        if len(nameless) > 1:
            self.note("Inputs without the model's names were paired with its inputs in the order given.")
        return assigned | dict(zip(free, nameless, strict=False))

    def _spec(self, name: str, stated: Shapes) -> Spec:
        """Returns the input's spec with a type, and with its shape among the `stated` ones if it is there."""
        spec = self._specs[name]
        return Spec(name, spec.dtype or self._float_type, list(stated[name]) if name in stated else spec.shape)

    def _fit(self, entry: Entry, name: str) -> np.ndarray:
        """Returns the entry in the input's type and shape. Raises InputError where that would change its values."""
        spec = self._spec(name, self._case.shapes)
        entry = _reading_for(entry, spec)
        array = entry.loaded.array
        form = entry.loaded.form
        dtype = np.dtype(spec.dtype)
        if form == "image":
            made = picture.preprocess(array, spec, self._case, entry.origin)
            array = made.array
            self.from_images = True
            self.exact = self.exact and made.is_exact
            self.note(made.steps)
        elif form == "bytes":
            shape = _shape_for(entry, spec)
            array = array.view(dtype).reshape(shape)
        elif form == "text":
            if "float" not in dtype.name and not np.array_equal(cast(array, dtype), array):
                raise InputError(f"{entry.origin} holds values that are no {dtype}, which {name} takes. Correct them.")
            array = cast(array, dtype).reshape(_shape_for(entry, spec) if array.ndim == 1 else array.shape)
        elif dtype.name == "bfloat16" and array.dtype == np.float32:  # NumPy files have no BF16
            array = cast(array, dtype)
        elif self._specs[name].dtype and array.dtype != dtype:
            raise InputError(
                f"{entry.origin} holds {array.dtype}, but {name} takes {dtype}. Save it with .astype('{dtype}'), "
                "and check that your own code does the same before it copies the bytes."
            )
        if self._is_streamed and not spec.admits(array.shape) and spec.admits((1, *array.shape)):  # a Dataset's item
            array = array[None]
        if not spec.admits(array.shape):
            raise InputError(
                f"{entry.origin} has the shape {shape_text(array.shape)}, but {name} takes {shape_text(spec.shape)}. "
                f"Transpose or resize it, or {'mend its batch size' if self._is_streamed else 'add the batch axis'}."
            )
        return np.asarray(array, order="C")

    def _takes(self) -> str:
        return ", ".join(f"{name} ({shape_text(spec.shape)})" for name, spec in self._specs.items()) or "no input"


def _reading_for(entry: Entry, spec: Spec) -> Entry:
    """Returns a table with or without a first row or column that counts 0, 1, 2, whichever fits the input."""
    bare = entry.loaded.without_headings
    if bare is None or spec.shape is None:
        return entry
    fixed = max(1, math.prod(size for size in spec.shape if isinstance(size, int)))
    sizes = (entry.loaded.array.size, bare.array.size)
    fitting = [size for size in sizes if size == fixed or (spec.is_dynamic and size % fixed == 0)]
    if len(fitting) > 1:
        raise InputError(
            f"{entry.origin} has a first row or column that counts from 0, which may be headings or values. "
            f"Add --shapes with the shape of {spec.name}."
        )
    return replace(entry, loaded=entry.loaded.sized(fitting))


def _shape_for(entry: Entry, spec: Spec) -> list[int]:
    """Returns the shape of an entry that is only bytes or only values. Its size settles one open axis."""
    held = entry.loaded.array.size
    if not held:
        raise InputError(f"{entry.origin} is empty. Save or copy it again.")
    if spec.shape is None or sum(isinstance(size, str) for size in spec.shape) > 1:
        raise InputError(
            f"{entry.origin} has no shape, and the model leaves it open. Add --shapes {spec.name}:1x3x224x224."
        )
    itemsize, unit = (np.dtype(spec.dtype).itemsize, "bytes") if entry.loaded.form == "bytes" else (1, "values")
    needed = itemsize * math.prod(size for size in spec.shape if isinstance(size, int))
    if held == needed or (spec.is_dynamic and needed and held % needed == 0):
        return [held // needed if isinstance(size, str) else size for size in spec.shape]
    hint = " That is twice as many: was it saved as a 64-bit type?" if held == 2 * needed and unit == "bytes" else ""
    raise InputError(
        f"{entry.origin} holds {held:,} {unit}, but {spec.name} ({shape_text(spec.shape)}, {spec.dtype}) "
        f"needs {'a multiple of ' if spec.is_dynamic else ''}{needed:,}.{hint} Save exactly the tensor's values."
    )
