"""Which files are the samples, where the user names a folder or a list of files."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from trtlab.base.files import is_file
from trtlab.errors import InputError
from trtlab.formats import image
from trtlab.formats.folders import in_natural_order
from trtlab.formats.table_text import lines_of
from trtlab.formats.tensor_file import SUFFIXES, TEXT_SUFFIXES

_LISTED_SUFFIXES = "|".join(map(re.escape, (*image.SUFFIXES, ".npy", ".npz")))
# A line of a list of files, which may end in a class number.
_LISTED = re.compile(rf'"?(.+?({_LISTED_SUFFIXES}))"?([\s,;]+\d+)?', re.IGNORECASE)
# What lies beside samples: lists of labels, descriptions, and what Windows leaves.
_COMPANION_SUFFIXES = (*TEXT_SUFFIXES, ".md", ".rst", ".yaml", ".yml", ".ini", ".db")
_COMPANION_NAMES = ("readme", "license", "licence")


def listed_in(path: Path) -> list[Path]:
    """Returns the files that a text file names, one to a line, as YOLO's val.txt does. Empty if it is no such list."""
    if path.suffix.lower() not in (".txt", ".lst") or not path.is_file():
        return []
    lines = lines_of(path)
    # One such line may be the title above a tensor's values.
    if not lines or not all(_LISTED.fullmatch(line) for _, line in lines[:2]):
        return []
    files = []
    for number, line in lines:
        found = _LISTED.fullmatch(line)
        name = found[1].replace("\\", "/") if found else line
        file = next((file for file in (path.parent / name, Path(name)) if is_file(str(file))), None)
        if file is None:
            raise InputError(f"{path}, line {number}, names {name}, which does not exist. Check the path.")
        files.append(file)
    return files


def readable_files(folder: Path) -> list[Path]:
    """Returns the folder's samples, among the files that trtlab reads."""
    suffixes = set(SUFFIXES) - {""}
    own, inner = ([file for file in files if file.suffix.lower() in suffixes] for files in _levels(folder))
    files = _without_companions(own) or _without_companions(inner) or own
    if not files:
        raise InputError(f"{folder} holds no tensor or image files. Put one file for each sample in it.")
    return in_natural_order(files)


def files_of_any_kind(path: Path) -> list[Path]:
    """Returns the files for the user's function: of a folder, its images or else its commonest kind of file."""
    if not path.is_dir():
        return listed_in(path) or [path]
    own, inner = _levels(path)
    files = in_natural_order(_without_companions(own) or _without_companions(inner) or own)
    if not files:
        raise InputError(f"{path} holds no files. Put one file for each sample in it.")
    commonest = Counter(file.suffix.lower() for file in files).most_common(1)[0][0]
    images = [file for file in files if file.suffix.lower() in image.SUFFIXES]
    return images or [file for file in files if file.suffix.lower() == commonest]


def _levels(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the folder's own files and those one level down, without hidden ones."""
    own, inner = ([file for file in folder.glob(pattern) if file.is_file()] for pattern in ("[!.]*", "[!.]*/[!.]*"))
    return own, inner


def _without_companions(files: list[Path]) -> list[Path]:
    return [file for file in files if not _is_companion(file)]


def _is_companion(file: Path) -> bool:
    return file.suffix.lower() in _COMPANION_SUFFIXES or file.name.lower() in _COMPANION_NAMES
