"""A result's files: links to them in a notebook, and downloads on a page, which may travel without its folder."""

from __future__ import annotations

import base64
import hashlib
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from markupsafe import Markup

from trtlab.result import Result

# The largest reproducer that a page holds.
EMBEDDED_BYTES = 1_000_000
_REPRODUCER, _TICKET_IN_ZIP = "repro.zip", "repro/ticket.md"
# nbconvert sorts a tag's attributes.
_LINK = re.compile(r'<a class="kept"(?: data-ticket="(?P<ticket>\w*)")? href="(?P<address>[^"]*)">(?P<name>.*?)</a>')


def file_link(result: Result, name: str) -> Markup:
    """Returns the file's name as a link that shows no folder of the user's, or with a remark that it was not kept."""
    if result.folder is None:
        return Markup("<code>{}</code> (not kept: set <code>out</code> to a folder)").format(name)
    path, here = (result.folder / name).resolve(), Path.cwd().resolve()
    is_named = path.is_relative_to(here) and not result.case.get("private")
    address = quote(path.relative_to(here).as_posix() if is_named else name)
    mark = Markup()
    if name == _REPRODUCER and result.reproducer:
        mark = Markup(' data-ticket="{}"').format(_digest(result.reproducer.ticket))
    return Markup('<a class="kept"{} href="{}"><code>{}</code></a>').format(mark, address, name)


def download(name: str, kind: str, data: bytes) -> Markup:
    """Returns a link that holds the file itself. `kind` is its media type."""
    link = Markup('<a download="{0}" href="data:{1};base64,{2}"><code>{0}</code></a>')
    return link.format(name, kind, base64.b64encode(data).decode())


def with_downloads(html: str, folders: Sequence[Path], homes: Sequence[Path] = ()) -> str:
    """Turns the link to a small reproducer into a download, and every other link of `file_link` into words.

    The reproducer is looked for in `folders`, and then at the link's own path from each of `homes`.
    """

    def replaced(link: re.Match[str]) -> str:
        address = Path(unquote(link["address"]))
        places = [*(folder / address.name for folder in folders), *(home / address for home in homes)]
        for place in places if link["ticket"] else ():
            if _ticket_in(place) == link["ticket"] and place.stat().st_size <= EMBEDDED_BYTES:
                return download(_REPRODUCER, "application/zip", place.read_bytes())
        return f"{link['name']} (in the result folder, and not in this page)"

    return _LINK.sub(replaced, html)


def _ticket_in(path: Path) -> str | None:
    """Returns the digest of the zip's ticket. It tells this run's reproducer from one that another run left there."""
    with suppress(OSError, KeyError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _digest(archive.read(_TICKET_IN_ZIP).decode())
    return None


def _digest(ticket: str) -> str:
    return hashlib.sha256(" ".join(ticket.split()).encode()).hexdigest()[:16]
