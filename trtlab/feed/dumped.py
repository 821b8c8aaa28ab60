"""Input buffers that the deployment dumped. They come among `observed`, under the names of the model's inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from trtlab.base.parsers import Source
from trtlab.errors import InputError
from trtlab.feed.records import Entry, Files, Sample, gather, spellings
from trtlab.formats import trtexec
from trtlab.formats.loaded import Loaded
from trtlab.formats.tensor_file import TEXT_SUFFIXES


def split_off_inputs(sources: Sequence[Source], inputs: Collection[str]) -> tuple[list[Source], list[Source]]:
    """Returns the sources that hold nothing but inputs, and then the others."""

    def is_input(source: Source) -> bool:
        if source.name is not None or not isinstance(source.value, str):
            return source.name in inputs
        path = Path(source.value)
        return trtexec.holds_raw_dumps(path, "input") and not trtexec.holds_raw_dumps(path, "output")

    return [source for source in sources if is_input(source)], [source for source in sources if not is_input(source)]


def check(sources: Sequence[Source], sample_count: int) -> None:
    """Raises InputError for dumps that the diagnosis could not use, while there is still no verdict to lose."""
    if not sources:
        return
    samples = gather(sources, "input", in_series=False)
    if len(samples) != sample_count:
        raise InputError(
            f"There are {sample_count} input samples but {len(samples)} dumped inputs. Give one for each input."
        )
    for entry in samples[0].read():
        if entry.loaded.form == "image":
            raise InputError(f"{entry.origin} is a picture, which has lost the buffer's values. Dump its raw bytes.")
        if entry.loaded.form == "bytes" and not entry.loaded.array.size:
            raise InputError(f"{entry.origin} is empty. Save or copy it again.")


def dumped_inputs(
    sources: Sequence[Source], inputs: Collection[str], index: int, count: int, files: Files = ()
) -> dict[str, Loaded]:
    """Returns the buffers that were dumped for one of `count` samples, by input. `files` are the samples' own."""
    own, others = split_off_inputs(sources, inputs)
    samples = _beside_outputs(others, index, count, files)
    if own:
        samples += gather(own, "input", in_series=False, files=files)[index : index + 1]
    entries: list[Entry] = []
    for sample in samples:
        with suppress(InputError):  # it holds only outputs
            entries += sample.read()
    known = spellings(inputs)
    return {known[entry.loaded.name]: entry.loaded for entry in entries if entry.loaded.name in known}


def _beside_outputs(sources: Sequence[Source], index: int, count: int, files: Files) -> list[Sample]:
    """Returns one sample's files of outputs, which may hold inputs too, as a folder of trtexec's raw dumps does."""
    unnamed = [source for source in sources if source.name is None and not str(source).lower().endswith(TEXT_SUFFIXES)]
    columns = [gather([source], "input", in_series=True, files=files) for source in unnamed]
    series = [sample for column in columns for sample in column]
    return [series[index]] if len(series) == count else [column[index % len(column)] for column in columns]
