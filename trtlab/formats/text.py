"""Text files in the encodings that editors, PowerShell and spreadsheets write."""

import codecs
import re
from pathlib import Path

from trtlab import limits
from trtlab.errors import InputError
from trtlab.formats.loaded import check_file

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, limit: int = limits.TEXT_FILE_BYTES) -> str:
    check_file(path, limit)
    data = path.read_bytes()
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise InputError(f"{path} is cut short or is not valid {encoding}. Save it again as UTF-8.") from None
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} holds binary data, not text. Name raw bytes .raw or .bin.")
    text = re.sub(r"\x1b\[[0-9;]*m", "", text).rstrip("\x1a")
    return re.sub(r"\r+\n|\r", "\n", text)


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:200]
    if head[1::2].count(0) > len(head) / 3:
        return "utf-16-le"
    return "utf-16-be" if head[::2].count(0) > len(head) / 3 else "utf-8"
