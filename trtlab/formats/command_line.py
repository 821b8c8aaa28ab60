"""Finds a trtexec command's flags in whatever holds them: the flags alone, a command, a script or a log."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from trtlab.base.files import is_file
from trtlab.errors import InputError
from trtlab.formats.text import read_text

# trtexec opens its log with its own command line, which PowerShell may have wrapped.
_LOGGED = re.compile(r"&&&& (?:RUNNING|PASSED|FAILED) [^#\n]*# *(.*(?:\n(?!\s*[\[&])[^\n]*--.*)*)")
_CONTINUED = re.compile(r"[\\^`][ \t]*\n")
_PROGRAM = re.compile(r"(?i)(trtexec|tensorrt_rtx)(\.exe)?[\"']?(\s|$)")
# What a word processor or a web page makes of hyphens and quotes.
_TYPESET = str.maketrans({"–": "--", "—": "--", "“": '"', "”": '"', "‘": "'", "’": "'", "\xa0": " "})
_SHELL = re.compile(r"#.*|\*?\d?[>|].*|&.*|;")


def words_of(given: str) -> list[str]:
    """The command's words, up to any redirection. `given` is text or the name of a file."""
    text = (read_text(Path(given)) if is_file(given) else given).translate(_TYPESET)
    lexer = shlex.shlex(re.sub(r"\\(['\"])", r"\1", _command_in(text)), posix=True)
    # A backslash is a Windows path's, and no escape.
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        words = list(lexer)
    except ValueError:
        raise InputError("The trtexec command has a quote that is not closed. Close it.") from None
    start = next((index for index, word in enumerate(words) if _PROGRAM.search(word) and word[:1] != "-"), 0)
    end = next((index for index, word in enumerate(words) if index > start and _SHELL.fullmatch(word)), len(words))
    settings = [word for word in words[:start] if re.match(r"(\$env:)?\w+=", word)]
    return settings + [word.removesuffix(";") for word in words[start:end]]


def is_program(word: str) -> bool:
    """Whether the word names trtexec itself."""
    return not word.startswith("-") and _PROGRAM.search(word) is not None


def _command_in(text: str) -> str:
    lines = [line for line in _CONTINUED.sub(" ", text).split("\n") if not re.match(r"(?i)\s*(#|::|rem )", line)]
    commands = _LOGGED.findall(text) or [line for line in lines if _PROGRAM.search(line) and "--" in line]
    if not commands:
        return " ".join(lines)
    # A log or script often builds an engine, and then runs it in a second command.
    building = [command for command in commands if "--loadEngine" not in command] or commands
    if len({" ".join(command.split()) for command in building}) > 1:
        raise InputError("The text for trtexec holds several commands that build an engine. Give the one that counts.")
    if not _LOGGED.search(text) and any(line.lstrip().startswith("--") for line in lines):
        # Flags on lines of their own, whose continuation marks were lost in copying.
        return " ".join([building[0], *(line for line in lines if line.lstrip().startswith("--"))])
    return building[0]
