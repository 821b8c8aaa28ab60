"""Finds each sample's entry among the user's labels."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from trtlab.errors import InputError
from trtlab.feed.inputs import Samples
from trtlab.formats.folders import in_natural_order

# From a sample's number to the label of each of its images.
Truth = Callable[[int], list[Any]]

# What people add to an image's name to name its mask, and what Cityscapes and DRIVE add to either.
_AFFIXES = re.compile(
    r"(?<![a-z])(masks?|labels?|gt|seg(mentation)?|ann(otation)?|images?|img|leftimg8bit|gtfine_label(train)?ids"
    r"|pred(iction)?|out(put)?|result|depth)(?![a-z])"
)


@dataclass(frozen=True)
class Wanted:
    """What the labels have to fit."""

    samples: Samples
    # How many classes the model has, where its outputs tell, and what the user calls them.
    classes: int | None
    names: Mapping[int, str]

    def note(self, text: str) -> None:
        """Tells the reader how the labels were read."""
        self.samples.note(text)

    def number_of(self, name: str) -> int | None:
        """Returns the number of the class of that name, if there is exactly one."""
        found = [number for number, own in self.names.items() if _plain(own) == _plain(name)]
        return found[0] if len(found) == 1 else None

    def check(self, labels: Iterable[int], where: object) -> None:
        """Refuses a class that the model does not have."""
        for label in labels:
            if label < 0 or (self.classes and label >= self.classes):
                known = f"from 0 to {self.classes - 1}" if self.classes else "from 0"
                raise InputError(f"{where} has class {label}, but the model's classes run {known}. Number them so.")

    def paired(self, names: Sequence[str]) -> list[int | None]:
        """Returns for each sample the index of the one of `names` that is named after its file, or None."""
        if not self.samples.are_files:
            return [None] * self.samples.given
        ours = [str(path) for path in self.samples.files]
        attempts = [_paired(ours, names, _stem), _paired(ours, names, _bare_stem)]
        return min(attempts, key=lambda places: places.count(None))

    def places(self, names: Sequence[str], where: object) -> list[int]:
        """Returns what `paired` does, but raises InputError for a gap. Samples without files are paired in order."""
        samples = self.samples
        places = self.paired(names)
        if not samples.are_files and len(names) == samples.given:
            self.note("The samples have no file names, so the labels were paired with them in order.")
            return [names.index(name) for name in in_natural_order(names)]
        if None in places:
            raise InputError(
                f"{where} has no label for {places.count(None)} of the {samples.given} samples, such as "
                f"{samples.labels[places.index(None)]}. Give each exactly one, named after its file."
            )
        return [place for place in places if place is not None]

    def in_order(self, entries: Sequence[Any], where: object) -> Truth:
        """Deals the entries out in order, one to each image of each sample."""
        samples = self.samples
        batch = samples.images_in(0)
        last = samples.images_in(samples.given - 1)
        images = batch * (samples.given - 1) + last + samples.dropped
        if len(entries) != images:
            raise InputError(f"{where} holds {len(entries):,} labels for {images:,} images. Give one for each.")
        if samples.given > 1 and samples.are_files:
            self.note("The labels name no files, so they were paired with the samples in order: 2 comes before 10.")
        return lambda index: list(entries[index * batch : (index + 1) * batch])


def files_under(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """Returns the files with these suffixes at any depth, without hidden ones."""
    files = (file for file in folder.rglob("*") if file.suffix.lower() in suffixes and file.is_file())
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]


def _paired(ours: Sequence[str], theirs: Sequence[str], key: Callable[[str], str]) -> list[int | None]:
    by_key = defaultdict(list)
    for place, name in enumerate(theirs):
        by_key[key(name)].append(place)
    places: list[int | None] = []
    for name in ours:
        found = by_key[key(name)]
        if len(found) > 1:  # as with cats/1.jpg and dogs/1.jpg
            found = [place for place in found if _path(theirs[place]).parent.name == _path(name).parent.name]
        places.append(found[0] if len(found) == 1 else None)
    used = [place for place in places if place is not None]
    return places if len(set(used)) == len(used) else [None] * len(ours)


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(_folded(name).replace("\\", "/"))


def _stem(name: str) -> str:
    """Returns a file's name without known suffixes. Other dots belong to the name."""
    return re.sub(r"(\.(png|jpe?g|bmp|tiff?|webp|p[pg]m|gif|np[yz]|pth?|pb|txt|raw|bin))+$", "", _path(name).name)


def _bare_stem(name: str) -> str:
    words = re.findall(r"\d+|[^\W\d_]+", _AFFIXES.sub(" ", _stem(name)))
    return " ".join(word.lstrip("0") or "0" for word in words)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", _folded(name).strip())


def _folded(name: str) -> str:
    """Returns the name in lower case and with its accents in one form, in which macOS differs."""
    return unicodedata.normalize("NFKC", name).casefold()
