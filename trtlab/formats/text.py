"""Reads text files: UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell writes it."""

import codecs
import re
from pathlib import Path

from trtlab.base import limits
from trtlab.errors import InputError
from trtlab.formats.loaded import check_file

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_LINE_END = re.compile(r"\r+\n|\r")
_DOS_END_OF_FILE = "\x1a"


def read_text(path: Path, limit: int = limits.TEXT_FILE_BYTES) -> str:
    """Returns the file's text, with plain line ends and without a terminal's colour codes.

    Raises InputError if the file is missing, has more than `limit` bytes, or is in another encoding.
    """
    check_file(path, limit)
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise _not_text(path) from None
    if "\0" in text:  # UTF-32, UTF-16 without its mark, or raw numbers
        raise _not_text(path)
    text = _COLOUR_CODE.sub("", text).rstrip(_DOS_END_OF_FILE)
    return _LINE_END.sub("\n", text)


def _not_text(path: Path) -> InputError:
    return InputError(
        f"{path} is not UTF-8 text: it is in another encoding, is cut short, or holds raw bytes. "
        'Save text as UTF-8 (in Excel, "CSV UTF-8"), and name raw bytes .raw or .bin.'
    )
