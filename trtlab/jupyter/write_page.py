"""Writes the page of the notebook that is running, with the user's notes in it.

A kernel knows neither the notebook's Markdown nor its outputs, so the page is made from the saved file.
"""

from __future__ import annotations

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from trtlab.base.progress import in_notebook
from trtlab.errors import InputError

_WAIT_SECONDS = 60
# JupyterLab runs the command that a clicked element names. Other editors wait for the user to save.
_SAVE = Markup(
    '<p id="{0}" data-commandlinker-command="docmanager:save">Saving the notebook. If nothing happens, save it now.</p>'
    '<script>setTimeout(() => document.getElementById("{0}")?.click(), 200)</script>'
)


def write_page(lab: Any = None, out: str | Path | None = None) -> None:
    """Saves the notebook, and writes its page to `out`.

    By default that is beside the notebook or, if `lab` has a result folder, in that, where its links hold.
    """
    from IPython import get_ipython
    from IPython.display import HTML, display

    result = getattr(lab, "result", lab)
    folder = result.folder if result is not None else None
    if not in_notebook():  # `trtlab run` writes the page itself
        return
    is_attended = get_ipython().kernel.get_parent()["content"].get("allow_stdin")
    if (path := _saved() if is_attended else _run_by_papermill()) is None:
        print("For the page, save this notebook and give it to `trtlab render`.")
        return
    from trtlab.report.page import render_notebook

    page = render_notebook(path, Path(out) if out else _place(path, folder), [folder] if folder else [])
    shown = os.path.relpath(page) if page.resolve().is_relative_to(Path.cwd().resolve()) else str(page)
    display(HTML(Markup('<p>The page is <a href="{}">{}</a>.</p>').format(quote(Path(shown).as_posix()), shown)))


def _place(notebook: Path, folder: Path | None) -> Path:
    """Returns the page's path. It takes the notebook's name, so that it replaces no report of `trtlab run`."""
    return (folder or notebook.parent) / notebook.with_suffix(".html").name


def _saved() -> Path:
    """Has the notebook saved, and returns its file.

    The notebook may have been renamed since the kernel started, so this shows a mark and waits for a file to hold it.
    """
    from IPython.display import HTML, clear_output, display

    mark, started = f"trtlab-{uuid.uuid4().hex}", time.time()
    display(HTML(_SAVE.format(mark)))
    try:
        while time.time() < started + _WAIT_SECONDS:
            time.sleep(0.2)
            for path in _open_notebooks():
                with suppress(OSError, ValueError):  # it is being written
                    if mark in (text := path.read_text(encoding="utf-8")) and json.loads(text):
                        return path
    finally:
        clear_output()
    raise InputError("The notebook was not saved, so there is no page yet. Run this cell again, and press Ctrl+S.")


def _open_notebooks() -> Iterator[Path]:
    from IPython import get_ipython

    named = (os.environ.get("JPY_SESSION_NAME"), get_ipython().user_ns.get("__vsc_ipynb_file__"))
    for folder in dict.fromkeys([*(Path(name).parent for name in named if name), Path.cwd()]):
        with suppress(OSError):
            yield from sorted(folder.glob("*.ipynb"), key=lambda path: path.stat().st_mtime)[-3:]


def _run_by_papermill() -> Path | None:
    """Returns the file that papermill is writing. papermill saves it before each cell, marked as running."""
    import psutil
    from IPython import get_ipython

    named = [get_ipython().user_ns.get("PAPERMILL_OUTPUT_PATH", "")]
    with suppress(psutil.Error):
        # The kernel may have been started through a launcher.
        named += [Path(p.cwd(), word) for p in psutil.Process().parents()[:2] for word in reversed(p.cmdline())]
    for path in (Path(name) for name in named if str(name).endswith(".ipynb")):
        with suppress(OSError, ValueError, KeyError):
            cells = json.loads(path.read_bytes())["cells"]
            running = [cell for cell in cells if cell["metadata"].get("papermill", {}).get("status") == "running"]
            if any("write_page" in "".join(cell["source"]) for cell in running):
                return path
    return None
