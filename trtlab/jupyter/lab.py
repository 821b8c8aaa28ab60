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
    copied = kept = 0
    for source in [*NOTEBOOKS.rglob("*"), *DATA.rglob("*")]:
        if not source.is_file() or {"__pycache__", ".ipynb_checkpoints"} & set(source.parts):
            continue
        copy = folder / source.relative_to(NOTEBOOKS.parent)
        if copy.exists():
            kept += 1
            continue
        with replacing(copy) as partial:
            shutil.copyfile(source, partial)
        copied += 1
    return copied, kept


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
