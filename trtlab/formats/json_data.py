"""JSON files that hold something other than tensors."""

import json
from pathlib import Path
from typing import Any

from trtlab.errors import InputError
from trtlab.formats.text import read_text


def read_json(path: Path) -> Any:
    """Returns the file's data. Raises InputError, which names the line, if it is not JSON."""
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        where = f" at line {error.lineno} ({error.msg})" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"{path} is not valid JSON{where}. It may be cut short, or hold a comment or a spare comma; save it again."
        ) from None
