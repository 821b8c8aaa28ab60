"""Keeps the user's folders and name out of text that is handed over."""

from __future__ import annotations

import contextlib
import getpass
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtlab.base.files import exists

_HOME = re.compile(r"(?i)(?:/home/|/Users/|[A-Z]:\\{1,2}Users\\{1,2})[^/\\\s'\"<]+")
_DATA_URI = re.compile(r"(data:\w+/[\w+]+;base64,[A-Za-z0-9+/=]+)")
_NAME = r"[^\s/\\'\"`<>,;:&|()\[\]{}=*“”]+"
# At least one folder below a root, and then a name. Windows' folders often have spaces in their names.
_POSIX_PATH = re.compile(rf"(?<![\w./<~…*\])}}-])(?P<root>~|TMP|…)?(?P<folder>(?:/{_NAME})+)/(?P<name>{_NAME})")
_WINDOWS_FOLDER = re.compile(
    rf"(?<![\w\\])(?:[A-Za-z]:(?:\\{{1,2}}|/(?!/))|(?:~|TMP|…)\\{{1,2}}|\\\\{{1,3}}(?=\w))"
    rf"(?:{_NAME}(?: (?=\w){_NAME}){{0,3}}\\{{1,2}}|{_NAME}/)+"
)
# Exporters name nodes like paths, as in /encoder/conv/Conv, and those names have to stay.
_FILE_NAME = re.compile(
    r"(?i)(\.(onnx|engine|plan|trt|so|dll|py|pt2?|pth|ckpt|safetensors|np[yz]|raw|bin|dat|data|cache|json|txt|log|csv"
    r"|ya?ml|png|jpe?g|bmp|zip|sh|cpp|cu|cc|h)(\.\d+)*|^(trtexec\w*|tensorrt_rtx|python[\d.]*))\.?$"
)
_IN_A_SETTING = re.compile(r"(?:^|[=:,]['\"]?)((?:/(?!/)|[A-Za-z]:[\\/]|\\\\)[^,'\"]*)")


def scrub(text: str, folders: Sequence[str] = ()) -> str:
    """Returns the text with the working folder as `.`, and little more than the file's name of any other path.

    `folders` are those that `folders_in` returns.
    """
    parts = _DATA_URI.split(without_folders(text, folders))
    return "".join(part if index % 2 else _scrubbed(part) for index, part in enumerate(parts))


def without_home(text: str) -> str:
    """Returns the text with each home folder as `~`. That hides the user's name, and keeps the rest of each path."""
    home = re.compile(rf"(?<![\w.</]){re.escape(str(Path.home()))}(?=[/\\])")
    parts = _DATA_URI.split(text)
    parts[::2] = [_HOME.sub("~", home.sub("~", part)) for part in parts[::2]]
    return "".join(parts)


def folders_in(settings: Mapping[str, Any]) -> list[str]:
    """Returns the folders of the absolute paths in a case's settings, the longest first.

    `scrub` cannot tell where a path with spaces ends, or that one on another machine is a path at all.
    """
    paths = [found[1] for word in _words(settings) if (found := _IN_A_SETTING.search(word))]
    folders = {re.sub(r"[^/\\]*$", "", path.rstrip("/\\")) for path in paths}
    # One plain folder alone, such as /model/, may also begin the names of nodes.
    return sorted(
        (folder for folder in folders if not re.fullmatch(r"(\w:)?[/\\]?(\w+/)?", folder)), key=len, reverse=True
    )


def without_folders(text: str, folders: Sequence[str]) -> str:
    """Returns the text with each of the folders that `folders_in` found shortened to `.` or `…`."""
    for folder in folders:
        if folder in text:
            is_here = Path(folder).is_relative_to(Path.cwd()) and Path.cwd().name
            short = f".{folder[len(str(Path.cwd())) :]}" if is_here else f"…{folder[-1]}"
            text = re.sub(rf"(?<![\w.]){re.escape(folder)}", short.replace("\\", r"\\"), text)
    return text


def _words(settings: Mapping[Any, Any]) -> Iterator[str]:
    for name, value in settings.items():
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Mapping):
                yield from _words(item)
            elif isinstance(item, str) and name in ("via", "trtexec") and not exists(item):
                with contextlib.suppress(ValueError):
                    yield from (word for word in shlex.split(item.replace("\\", "\\\\")) if "--layer" not in word)
            elif isinstance(item, str) and not str(name).endswith(("shapes", "axes")):
                yield item


def _scrubbed(text: str) -> str:
    places = {tempfile.gettempdir(): "TMP", str(Path.home()): "~", str(Path.cwd()): "."}
    for place in sorted(places, key=len, reverse=True):
        if len(place) > 3:
            text = re.sub(rf"(?<![\w.<]){re.escape(place)}(?![\w-]|\.\w)", places[place], text)
    text = _POSIX_PATH.sub(_shortened, _HOME.sub("~", text))
    text = _WINDOWS_FOLDER.sub(lambda found: "…" + found[0][len(found[0].rstrip("/\\")) :], text)
    with contextlib.suppress(OSError, KeyError):
        text = re.sub(rf"(?<=[/\\]){re.escape(getpass.getuser())}(?=[/\\])", "USER", text)
    return text


def _shortened(found: re.Match[str]) -> str:
    # One folder alone, such as /model, may be there by chance.
    is_here = exists(found[0] if found["folder"].count("/") == 1 else found["folder"])
    return f"…/{found['name']}" if found["root"] or is_here or _FILE_NAME.search(found["name"]) else found[0]
