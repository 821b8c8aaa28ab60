"""Gives the user their own copy of the notebooks, and opens JupyterLab on it."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

from trtlab.base.bundled import DATA, NOTEBOOKS
from trtlab.base.files import replacing
from trtlab.base.progress import say


def copy_workbook(folder: Path) -> tuple[int, int]:
    """Copies the notebooks and data. Returns how many files were copied, and how many were there and left alone."""
    sources = [path for home in (NOTEBOOKS, DATA) for path in home.rglob("*") if path.is_file()]
    sources = [path for path in sources if not {"__pycache__", ".ipynb_checkpoints"} & set(path.parts)]
    missing = {path: target for path in sources if not (target := folder / path.relative_to(NOTEBOOKS.parent)).exists()}
    for source, target in missing.items():
        with replacing(target) as partial:
            shutil.copyfile(source, partial)
    return len(missing), len(sources) - len(missing)


def open_lab(folder: Path, start: bool, jupyter_arguments: list[str]) -> int:
    """Copies the workbook and, with `start`, runs JupyterLab on it. Returns JupyterLab's exit status, or 0."""
    copied, kept = copy_workbook(folder)
    say(f"copied {copied} files into {folder}" + (f", and kept the {kept} that were there" if kept else ""))
    if not start:
        return 0
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--LabApp.default_url=/lab/tree/notebooks/investigate.ipynb",
        *jupyter_arguments,
    ]
    with subprocess.Popen(command, cwd=folder) as server:
        try:
            status = server.wait()
        except KeyboardInterrupt:
            server.terminate()
            return server.wait()
    if status:
        say("JupyterLab stopped. Pass it a flag as in `trtlab lab --jupyter-arg=--allow-root`.")
    return status
