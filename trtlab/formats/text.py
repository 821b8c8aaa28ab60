"""Text files in the encodings that editors, PowerShell and spreadsheets write."""

import re
from pathlib import Path

from trtlab.base import limits
from trtlab.errors import InputError
from trtlab.formats.loaded import check_file

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Nearly any short text passes for these, so they need the zero bytes that they put beside digits and line ends.
_WITHOUT_MARK = ["utf_16_le", "utf_16_be"]


def read_text(path: Path, limit: int = limits.TEXT_FILE_BYTES) -> str:
    """The file's text, with plain line ends and without a terminal's colour codes. Raises InputError."""
    import charset_normalizer

    check_file(path, limit)
    data = path.read_bytes()
    encodings = _ENCODINGS + _WITHOUT_MARK if b"\0" in data else _ENCODINGS
    # Numbers and logs look like noise to the library, so no amount of that may rule an encoding out.
    decoded = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=99).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(f"{path} is cut short or is not text. Save text as UTF-8, and name raw bytes .raw or .bin.")
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(decoded)).rstrip("\x1a")
    return re.sub(r"\r+\n|\r", "\n", text)
