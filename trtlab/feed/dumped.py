"""Input buffers that the deployment dumped. They come among `observed`, under the names of the model's inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from trtlab.base.parsers import Source
from trtlab.errors import InputError
from trtlab.feed.records import Entry, dumped_name, gather
from trtlab.formats import trtexec
from trtlab.formats.loaded import Loaded
from trtlab.formats.tensor_file import TEXT_SUFFIXES


def parted(sources: Sequence[Source], inputs: Collection[str]) -> tuple[list[Source], list[Source]]:
    """Those that hold nothing but inputs, and the others."""

    def is_input(source: Source) -> bool:
        if source.name is not None or not isinstance(source.value, str):
            return source.name in inputs
        path = Path(source.value)
        return trtexec.holds_raw_dumps(path, "input") and not trtexec.holds_raw_dumps(path, "output")

    return [source for source in sources if is_input(source)], [source for source in sources if not is_input(source)]


def check(sources: Sequence[Source], sample_count: int) -> None:
    """Raises InputError for dumps that could not be used once the verdict is given."""
    samples = gather(sources, "input", in_series=False) if sources else []
    if len(samples) not in (0, sample_count):
        raise InputError(
            f"There are {sample_count} input samples but {len(samples)} dumped inputs. Give one for each input."
        )
    for entry in samples[0].read() if samples else ():
        if entry.loaded.form == "image":
            raise InputError(f"{entry.origin} is a picture, which has lost the buffer's values. Dump its raw bytes.")


def dumped_inputs(sources: Sequence[Source], inputs: Collection[str], index: int, count: int) -> dict[str, Loaded]:
    """Those of one of `count` samples. Some may lie beside the outputs, as they do among trtexec's raw dumps."""
    own, others = parted(sources, inputs)
    unnamed = [item for item in others if item.name is None and not str(item).lower().endswith(TEXT_SUFFIXES)]
    columns = [gather([source], "input", in_series=True) for source in unnamed]
    in_series = [sample for column in columns for sample in column]
    beside = [in_series[index]] if len(in_series) == count else [column[index % len(column)] for column in columns]
    entries: list[Entry] = []
    for sample in [*beside, *(gather(own, "input", in_series=False)[index : index + 1] if own else ())]:
        with suppress(InputError):  # it holds only outputs
            entries += sample.read()
    known = {**{dumped_name(name): name for name in inputs}, **{name: name for name in inputs}}
    return {known[entry.loaded.name]: entry.loaded for entry in entries if entry.loaded.name in known}
