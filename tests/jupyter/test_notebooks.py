import re
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from graphs import normal, saved, segmenter
from papermill import execute_notebook, inspect_notebook

from trtlab.base.bundled import NOTEBOOKS
from trtlab.jupyter.lab import copy_workbook

NAMES = sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb"))
CONTROLS = {"Sample", "Output", "Left", "Right", "Class", "Slice", "Threshold", "Opacity", "Probe row", "Layer"}


def controls_that_move(notebook):
    """The names of the visible widgets that have more than one value to offer."""
    (saved_state,) = notebook.metadata.widgets.values()
    widgets = {f"IPY_MODEL_{key}": widget["state"] for key, widget in saved_state["state"].items()}
    return {
        widget["description"]
        for widget in widgets.values()
        if (len(widget.get("_options_labels", ())) > 1 or widget.get("max"))
        and widgets[widget["layout"]].get("display") != "none"
    }


def papermill(folder, name, **parameters):
    execute_notebook(NOTEBOOKS / f"{name}.ipynb", folder / "executed.ipynb", parameters, cwd=folder, progress_bar=False)


@pytest.mark.parametrize("name", NAMES)
def test_notebooks_have_parameters_and_no_outputs(name):
    cells = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in cells) == 1
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    # papermill loses a parameter whose comment holds an equals sign.
    source = next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", []))
    assert set(inspect_notebook(NOTEBOOKS / f"{name}.ipynb")) == set(re.findall(r"(?m)^(\w+) = ", source))


@pytest.mark.parametrize("name", NAMES)
def test_plain_papermill_runs_each_notebook_and_it_renders(tmp_path, main, name):
    np.save(tmp_path / "x.npy", normal(1, 3, 16, 16))
    given = {"model": str(saved(segmenter(("N", 3, "H", "W")), tmp_path)), "inputs": "x.npy"}
    # The explorer's notebook runs as it is, on the demo.
    papermill(tmp_path, name, **({} if name == "explore" else given))
    assert main("render", "executed.ipynb").returncode == 0
    page = (tmp_path / "executed.html").read_text(encoding="utf-8")
    assert page.count('class="trtlab') >= 1
    if name == "explore":
        assert "read as a mask" in page
        assert controls_that_move(nbformat.read(tmp_path / "executed.ipynb", 4)) >= CONTROLS


def test_an_unknown_parameter_stops_the_notebook(tmp_path):
    command = [sys.executable, "-m", "papermill", NOTEBOOKS / "investigate.ipynb", "executed.ipynb"]
    command += ["-p", "model", saved(segmenter(), tmp_path), "-p", "precison", "fp16"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "Did you mean precision" in done.stderr


def test_the_users_copy_is_never_overwritten(tmp_path):
    copied, _ = copy_workbook(tmp_path)
    (tmp_path / "notebooks/export.ipynb").write_text("mine")
    assert copy_workbook(tmp_path) == (0, copied) and (tmp_path / "notebooks/export.ipynb").read_text() == "mine"
