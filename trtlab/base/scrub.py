"""Keeps the user's home and name out of text that is handed over."""

from __future__ import annotations

import contextlib
import getpass
import re
import tempfile
from pathlib import Path

_HOME = re.compile(r"(?i)(?:/home/|/Users/|[A-Z]:\\{1,2}Users\\{1,2})[^/\\\s'\"<]+")


def scrub(text: str) -> str:
    """Folders of this machine become `.`, `~` or `TMP`, and the user's name in any other path becomes USER."""
    places = {str(Path.cwd()): ".", tempfile.gettempdir(): "TMP", str(Path.home()): "~"}
    for place in sorted(places, key=len, reverse=True):
        if len(place) > 3:
            text = re.sub(rf"(?<![\w.<]){re.escape(place)}(?![\w-])", places[place], text)
    with contextlib.suppress(OSError, KeyError):
        text = re.sub(rf"(?<=[/\\]){re.escape(getpass.getuser())}(?=[/\\])", "USER", text)
    return _HOME.sub("~", text)
