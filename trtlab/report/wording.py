"""Rewords advice for a notebook, where the command line's flags are settings."""

from __future__ import annotations

import re

from trtlab.base import parsers
from trtlab.case import SETTINGS, SINGULAR

# A flag that is followed by an equals sign, or stands in a command, is left as it is.
_FLAG = re.compile(
    r"(?P<command><pre.*?</pre>|<td.*?</td>|`[^`\n]*`)"
    r"|(?<![\w=/.-])--(?P<no>no-)?(?P<name>[a-z][a-z0-9-]*[a-z0-9])(?![\w=-])(?: (?!--)(?P<word>[^\s<]*[^\s<.,;:)]))?",
    re.DOTALL,
)
_VALUE = re.compile(r"[A-Z]{3,}|\S*[\d=]\S*")


def as_settings(text: str, marks: str = "`{}`") -> str:
    """Rewrites each flag in plain text or HTML as a setting: `--precision fp16` becomes `precision="fp16"`.

    `marks` is the format string that each setting is wrapped in.
    """
    return _FLAG.sub(lambda found: found[0] if found["command"] else _setting(found, marks), text)


def _setting(found: re.Match[str], marks: str) -> str:
    known = {SINGULAR.get(name, name).replace("_", "-"): item for name, item in SETTINGS.items()}
    item, word = known.get(found["name"]), found["word"] or ""
    rest = f" {word}" if word else ""
    if item is None:
        return marks.format("out") + rest if found["name"] == "out" else found[0]
    if item.metadata["parse"] is parsers.boolean:
        return marks.format(f"{item.name}={not found['no']}") + rest
    is_value = _VALUE.fullmatch(word) or (item.name == "task" and word)
    return marks.format(f'{item.name}="{word}"') if is_value else marks.format(item.name) + rest
