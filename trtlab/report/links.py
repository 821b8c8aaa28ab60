"""Links to a result's files, which hold in a notebook and wherever its page is written."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote, unquote

from markupsafe import Markup

from trtlab.result import Result

_LINK = re.compile(r'<a class="kept" href="([^"]*)">(.*?)</a>')


def file_link(result: Result, name: str) -> Markup:
    """The file's name as a link, or with a remark that it was not kept. The link shows no folder of the user's."""
    if result.folder is None:
        return Markup("<code>{}</code> (not kept: set <code>out</code> to a folder)").format(name)
    path, here = (result.folder / name).resolve(), Path.cwd().resolve()
    is_named = path.is_relative_to(here) and not result.case.get("private")
    address = quote(path.relative_to(here).as_posix() if is_named else name)
    return Markup('<a class="kept" href="{}"><code>{}</code></a>').format(address, name)


def relinked(html: str, page: Path, folders: Sequence[Path], homes: Sequence[Path] = ()) -> str:
    """Makes the links of `file_link` work from where the `page` is written, and unlinks files that it cannot reach.

    A file is looked for in `folders`, and then at the link's own path from each of `homes`.
    """

    def moved(link: re.Match[str]) -> str:
        address, start = Path(unquote(link[1])), page.resolve().parent
        places = [*(folder / address.name for folder in folders), *(home / address for home in homes)]
        found = next((place.resolve() for place in places if place.is_file()), None)
        # A way that leads upward would show the user's folders.
        if found is None or not found.is_relative_to(start):
            return link[2]
        return f'<a href="{quote(os.path.relpath(found, start).replace(os.sep, "/"))}">{link[2]}</a>'

    return _LINK.sub(moved, html)
