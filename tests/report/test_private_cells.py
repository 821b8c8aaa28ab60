"""A private page shows what a cell printed only where the user has asked for that."""

import nbformat
import pytest
from graphs import normal, saved, segmenter
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from planted import investigate

from trtlab import show
from trtlab.base.bundled import NOTEBOOKS
from trtlab.report.page import page_of


def secrets():
    return [
        new_output("stream", text="acme printed"),
        new_output("display_data", {"text/plain": "acme listed"}),
        new_output("display_data", {"text/html": "<b>acme drawn</b>"}),
        new_output("error", ename="RuntimeError", evalue="acme raised", traceback=[]),
    ]


@pytest.fixture(scope="module")
def section(tmp_path_factory):
    model = saved(segmenter(), tmp_path_factory.mktemp("private"))
    result = investigate(model, normal(1, 3, 16, 16), private=True)
    return new_output("display_data", {"text/html": show.chain(result).html})


@pytest.mark.parametrize("told_by", ["settings", "papermill", "result"])
@pytest.mark.parametrize("edit", ["none", "comment", "copy"])
def test_no_edit_of_a_cell_lets_its_output_onto_a_private_page(section, told_by, edit):
    notebook = nbformat.read(NOTEBOOKS / "investigate.ipynb", 4)
    step = next(cell for cell in notebook.cells if cell.source.startswith("show.export"))
    step.outputs = secrets()
    if edit != "none":
        step.source += "  # slow"
    if edit == "copy":
        step.id = "pasted"
    if told_by == "settings":
        notebook.cells.insert(0, new_code_cell("private = True"))
    elif told_by == "papermill":
        notebook.metadata["papermill"] = {"parameters": {"private": "yes"}}
    else:
        notebook.cells.append(new_code_cell("show.chain(trtlab.load('earlier'))", outputs=[section]))
    notebook.cells.append(new_markdown_cell("My note."))
    page = page_of(notebook)
    assert "acme" not in page
    assert "My note." in page and "RuntimeError" in page
    assert ("ONNX Runtime" in page) or told_by != "result"


def test_a_tagged_cell_is_shown_on_a_private_page(section):
    tagged = new_code_cell("print(n)", outputs=[new_output("stream", text="42 coins")], metadata={"tags": ["in-page"]})
    notebook = nbformat.v4.new_notebook(cells=[new_code_cell("result", outputs=[section]), tagged])
    assert "42 coins" in page_of(notebook)
