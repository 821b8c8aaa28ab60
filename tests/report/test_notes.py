"""What a user adds to a notebook reaches the page."""

import base64
import html
from pathlib import Path

import nbformat
import pytest
from graphs import normal, saved, segmenter
from lab_server import serving
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output, new_raw_cell
from PIL import Image
from planted import Plant, PlantedRunner, investigate

from trtlab.base.bundled import NOTEBOOKS
from trtlab.jupyter.settings import HEADER
from trtlab.report.page import render_notebook
from trtlab.report.pictures import png
from trtlab.workflow.execute import render_stored


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("notes")
    model, runner = saved(segmenter(), home), PlantedRunner(Plant("Softsign"))
    return investigate(model, normal(1, 3, 16, 16), runner, home / "out").folder


def workbook():
    return nbformat.read(NOTEBOOKS / "investigate.ipynb", 4)


def place(notebook, start):
    return next(index for index, cell in enumerate(notebook.cells) if cell.source.startswith(start))


def in_order(text, *words):
    places = [text.index(word) for word in words]
    return places == sorted(places)


def test_notes_stay_in_place_and_empty_sections_go(tmp_path):
    notebook, picture = workbook(), png(Image.new("RGB", (3, 2), "red"))
    (tmp_path / "shot.png").write_bytes(other := png(Image.new("RGB", (2, 3), "blue")))
    for start, words in (("show.export", "EXPORTED"), ("show.verdict", "RULED"), ("show.overlay", "OVERLAID")):
        notebook.cells[place(notebook, start)].execution_count = 1
        notebook.cells[place(notebook, start)].outputs = [
            new_output("stream", text="CHATTER"),
            new_output("display_data", {"text/html": words}),
        ]
    notebook.cells[0].source += "\n\nIn the title cell."
    notebook.cells[place(notebook, "## Overlay")].source += " In its prose."
    printed = new_output("stream", text="trtlab: working\n10%\rall done\n<i>printed</i>\n")
    pasted = {"a.png": {"image/png": base64.b64encode(picture).decode()}}
    after = place(notebook, "show.export") + 1
    notebook.cells[after:after] = [
        new_markdown_cell("# First\n\nA std::vector<float> <script> in <b>bold</b>. ![](attachment:gone.png)"),
        new_markdown_cell("## Second ![](attachment:a.png) ![](shot.png)", attachments=pasted),
        new_code_cell("print(SOURCE)", outputs=[printed]),
        new_code_cell("1 / 0", outputs=[new_output("error", ename="ZeroDivisionError", evalue="no", traceback=[])]),
        new_markdown_cell("HIDDEN", metadata={"tags": ["not-in-page"]}),
    ]
    notebook.cells += [new_raw_cell("raw <u>"), new_markdown_cell("Last words.")]
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    page = render_notebook(tmp_path / "mine.ipynb").read_text(encoding="utf-8")
    notes = (
        "First",
        "vector&lt;float&gt; &lt;script&gt; in <b>bold</b>",
        "Second",
        "all done",
        "&lt;i&gt;printed",
        "ZeroDivisionError",
    )
    assert in_order(
        page, "RULED", "In the title", "EXPORTED", *notes, "its prose", "OVERLAID", "raw &lt;u", "Last words"
    )
    assert all(base64.b64encode(data).decode() in page for data in (picture, other))
    absent = ("CHATTER", "SOURCE", "HIDDEN", "working", "10%", "Stopped", "The whole walk", "A dynamic engine")
    assert [word for word in absent if word in page] == []


def page_with(note, folder, **cell):
    notebook = workbook()
    notebook.cells[1].execution_count = 1
    notebook.cells.append(new_markdown_cell(note, **cell))
    nbformat.write(notebook, folder / "mine.ipynb")
    return render_notebook(folder / "mine.ipynb").read_text(encoding="utf-8")


def test_a_path_in_a_note_stays_whole_but_for_the_home_folder(tmp_path):
    page = page_with(rf"See /data/night/cam2/x.npy, `D:\runs\b\m.onnx` and {Path.home()}/runs/a/m.onnx", tmp_path)
    assert in_order(page, "/data/night/cam2/x.npy", r"D:\runs\b\m.onnx", " ~/runs/a/m.onnx")


@pytest.mark.parametrize(
    "note",
    [
        "![](my shot é.png)",
        "![](my%20shot%20%C3%A9.png)",
        "![a](<my shot é.png>)",
        '<img width=9 src="my%20shot é.png">',
        "![](attachment:pasted one.png)",
        "![](attachment:pasted%20one.png)",
    ],
)
def test_a_picture_with_a_space_in_its_name_is_on_the_page(tmp_path, note):
    (tmp_path / "my shot é.png").write_bytes(picture := png(Image.new("RGB", (3, 2), "red")))
    data = base64.b64encode(picture).decode()
    assert f'src="data:image/png;base64,{data}"' in page_with(
        note, tmp_path, attachments={"pasted one.png": {"image/png": data}}
    )


def test_a_picture_that_is_missing_or_outside_the_notebooks_folder_is_named(tmp_path):
    (tmp_path / "secret.png").write_bytes(png(Image.new("RGB", (3, 2), "red")))
    (tmp_path / "inner").mkdir()
    page = page_with("![](gone.png) ![](../secret.png) `![](a b.png)`", tmp_path / "inner")
    assert in_order(page, "missing picture: gone.png", "missing picture: ../secret.png", "![](a b.png)")


def test_mathematics_is_typeset_and_prices_are_not(tmp_path):
    page = page_with(
        "So $\\frac{a}{b} < \\text{<b>}$.\n\n$$\\sum_i x_i^2$$\n\nIt costs $5 and $7, $\\left($.", tmp_path
    )
    assert in_order(page, "<mfrac>", "<mo>&lt;</mo>", "&lt;b&gt;", 'display="block"', "∑", "costs $5 and $7")
    assert "\\frac" not in page and "$\\left($" in page


@pytest.mark.parametrize("private", ["True", "None"])
def test_a_private_page_leaves_out_what_a_lesson_lists(tmp_path, private):
    notebook = nbformat.read(NOTEBOOKS / "engine.ipynb", 4)
    notebook.cells[1].source += f"\nprivate = {private}"
    listing = notebook.cells[place(notebook, "nodes = ")]
    listing.execution_count, listing.outputs = 1, [new_output("display_data", {"text/plain": "acme_layer"})]
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    assert ("acme_layer" in render_notebook(tmp_path / "mine.ipynb").read_text(encoding="utf-8")) == (private == "None")


def test_rendering_a_folder_keeps_its_notebook_and_runs_none_of_it(folder):
    notebook, path = workbook(), folder / "report.ipynb"
    mine = new_code_cell(f"open({str(folder / 'ran')!r}, 'w')", outputs=[new_output("stream", text="As saved.")])
    after = place(notebook, "show.chain") + 1
    notebook.cells[after:after] = [new_markdown_cell("My note."), mine]
    nbformat.write(notebook, path)
    before, page = path.read_bytes(), render_stored(folder).read_text(encoding="utf-8")
    assert in_order(
        page,
        "Mismatch: a real fault",
        "The first one that is wrong",
        "My note.",
        "As saved.",
        '<a download="repro.zip"',
    )
    assert path.read_bytes() == before and not (folder / "ran").exists() and not list(folder.glob("kept.*"))


@pytest.fixture
def jupyterlab(tmp_path):
    """The address of a server on `tmp_path`."""
    with serving(tmp_path, ["jupyterlab"]) as address:
        yield address


@pytest.mark.browser
def test_in_jupyterlab_a_note_that_was_never_saved_reaches_the_page(folder, tmp_path, jupyterlab, page):
    notebook = workbook()
    notebook.cells[1].source = f"{HEADER}\nmodel = 'gone.onnx'"
    notebook.cells.insert(3, new_markdown_cell("To be typed over."))
    notebook.cells.insert(4, new_code_cell("from trtlab.base.progress import say\nsay('busy')\nprint(6 * 7, 'coins')"))
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    page.set_default_timeout(120_000)
    page.goto(f"{jupyterlab}/mine.ipynb?token=test")
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'")
    edit = "([n, text]) => jupyterapp.shell.currentWidget.model.cells.get(n).sharedModel.setSource(text)"
    run_all = "() => jupyterapp.commands.execute('notebook:run-all-cells')"
    page.evaluate(run_all)
    error = page.locator("[data-mime-type='application/vnd.jupyter.stderr']").inner_text()
    assert len(error.strip().splitlines()) == 1 and f"start at the notebook's folder, {tmp_path}" in error

    page.evaluate(edit, [1, f"{HEADER}\nstored = {str(folder)!r}"])
    page.evaluate(edit, [3, "Seen on the night camera."])
    page.evaluate(run_all)
    assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0
    page.goto((folder / "mine.html").as_uri())
    text = page.inner_text("body")
    assert (
        in_order(text, "Mismatch: a real fault", "night camera", "42 coins", "never sees PyTorch")
        and "busy" not in text
    )
    held = page.locator("a", has_text="repro.zip").get_attribute("href").partition(",")[2]
    assert base64.b64decode(held) == (folder / "repro.zip").read_bytes()
    page.click("text=Copy the ticket")
    copied = html.unescape(page.evaluate("getSelection().toString()")).strip()
    assert copied == (folder / "ticket.md").read_text(encoding="utf-8").strip() and page.is_visible("text=Copied")
