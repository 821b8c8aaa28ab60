"""Finds a trtexec command's flags in whatever holds them: the flags alone, a command, a script or a log."""

from __future__ import annotations

import itertools
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from trtlab.base.files import is_file
from trtlab.errors import InputError
from trtlab.formats.text import read_text
from trtlab.formats.trtexec_log import release_in

# trtexec opens its log with its own command line, which PowerShell may have wrapped, and closes it with the same.
_OPENING = re.compile(r"&&&& RUNNING [^#\n]*# *(.*(?:\n(?!\s*[\[&])[^\n]*--.*)*)")
_CLOSING = re.compile(r"&&&& (?:PASSED|FAILED) [^#\n]*# *(.*)")
_CONTINUED = re.compile(r"[\\^`][ \t]*\n")
_COMMENT = re.compile(r"(?i)\s*(#|::|rem )")
_NEXT_STATEMENT = re.compile(r"\n|&&|\|\||;\s")
_PROGRAM = re.compile(r"(?i)(trtexec|tensorrt_rtx)(\.exe)?[}%]?[\"']?(\s|$)")
# What a word processor or a web page makes of hyphens and quotes.
_TYPESET = str.maketrans({"–": "--", "—": "--", "“": '"', "”": '"', "‘": "'", "’": "'", "\xa0": " "})
_SHELL = re.compile(r"#.*|\*?\d?[>|].*|&.*|;")
_VARIABLE = re.compile(r"\$.+|%[\w*]+%?")
_TF32_OFF = re.compile(r"NVIDIA_TF32_OVERRIDE ?= ?[\"']?0\b")


@dataclass(frozen=True)
class CommandLine:
    """The words of one command, up to any redirection."""

    words: list[str]
    # Whether trtexec itself is named, and whether NVIDIA_TF32_OVERRIDE=0 is set for it.
    is_whole: bool
    overrides_tf32: bool
    # The release of TensorRT, where the command stands in a log.
    release: tuple[int, ...] = ()


def read_command_line(given: str) -> CommandLine:
    """Returns the one command that builds an engine, from text or from the file of that name.

    Raises:
        InputError: if there are several such commands, or a variable hides some of its flags.
    """
    text = read_text(Path(given)) if is_file(given) else given
    text = text.translate(_TYPESET)
    lines = [line for line in _CONTINUED.sub(" ", text).split("\n") if not _COMMENT.match(line)]
    words = _split(_command_in(text, lines))
    start = _after_program(words)
    own = list(itertools.takewhile(lambda word: not _SHELL.fullmatch(word), words[start:]))
    for word in filter(_VARIABLE.fullmatch, own):
        raise InputError(
            f"The trtexec command has {word[:60]}, whose flags are not known. Write them out, or give its log."
        )
    return CommandLine(
        words=[word.removesuffix(";") for word in own],
        is_whole=start > 0,
        overrides_tf32=any(_TF32_OFF.search(line) for line in lines if "[TRT]" not in line),
        release=release_in(text),
    )


def _after_program(words: list[str]) -> int:
    """Returns the index of the word that follows trtexec's own name, or 0 if it is not named."""
    for index, word in enumerate(words):
        if _PROGRAM.search(word) and not word.startswith("-"):
            return index + 1
    return 0


def _split(command: str) -> list[str]:
    lexer = shlex.shlex(re.sub(r"\\(['\"])", r"\1", command), posix=True)
    # A backslash is a Windows path's, and no escape.
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise InputError("The trtexec command has a quote that is not closed. Close it.") from None


def _command_in(text: str, lines: list[str]) -> str:
    """Returns the command that builds an engine, among those of a log or a script."""
    logged = _OPENING.findall(text) or _CLOSING.findall(text)
    statements = _NEXT_STATEMENT.split("\n".join(lines))
    commands = logged or [item for item in statements if _PROGRAM.search(item) and "--" in item]
    if not commands:
        return " ".join(lines)
    # A log or script often builds an engine, and then runs it in a second command.
    building = [command for command in commands if "--loadEngine" not in command] or commands
    if len({" ".join(command.split()) for command in building}) > 1:
        raise InputError("The text for trtexec holds several commands that build an engine. Give the one that counts.")
    # Flags on lines of their own, whose continuation marks were lost in copying.
    loose = [] if logged else [line for line in lines if line.lstrip().startswith("--")]
    return " ".join([building[0], *loose])
