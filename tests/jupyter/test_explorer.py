"""The explorer and the page in a real browser, against numbers that are worked out here."""

import base64
import io
import re

import nbformat
import numpy as np
import pytest
from graphs import graph, normal, saved
from lab_server import serving
from PIL import Image
from planted import Plant, PlantedRunner, investigate

from trtlab import show
from trtlab.jupyter.lab import copy_workbook
from trtlab.jupyter.settings import HEADER

pytestmark = pytest.mark.browser

NAMES = ["sky", "sea", "sand"]
# A picture as the browser shows it, as PNG.
PIXELS = """image => {
    const canvas = Object.assign(document.createElement('canvas'), {width: image.width, height: image.height});
    canvas.getContext('2d').drawImage(image, 0, 0, image.width, image.height);
    return canvas.toDataURL().split(',')[1]; }"""
BROKEN_WORDS = """() => [...document.querySelectorAll('td, th')].flatMap(cell => [...cell.childNodes])
    .filter(node => node.nodeType === Node.TEXT_NODE)
    .flatMap(node => [...node.data.matchAll(/[\\w.,]+/g)].filter(word => {
        const range = new Range();
        range.setStart(node, word.index), range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length > 1; }).map(word => word[0]))"""


def boxes(outputs):
    """Eight boxes in a row, of two classes, that take their scores from the output."""
    corners = [(2 * index, 0, 2 * index + 2, 8) for index in range(8)]
    return {"boxes": corners, "scores": outputs["chance"][0, 0, 8, :8], "labels": np.arange(8) % 2}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explored")
    model = graph(
        """(float[2,3,16,16] x, float[3,3,3,3] w, float[1,3,1,1] v)
        => (float[2,3,16,16] classes, float[2,1,16,16] logit, float[2,1,16,16] chance) {
        c = Conv<pads=[1,1,1,1]>(x, w)  s = Softsign(c)  classes = Add(s, x)  logit = Conv(classes, v)
        chance = Sigmoid(logit) }""",
        w=normal(3, 3, 3, 3),
        v=normal(1, 3, 1, 1, seed=1),
    )
    samples, runner = [normal(2, 3, 16, 16, seed=seed) for seed in (0, 1)], PlantedRunner(Plant("Softsign"))
    samples = [{"x": x} for x in samples]
    return investigate(saved(model, folder), samples, runner, folder / "out", postprocess=boxes, class_names=NAMES)


@pytest.fixture
def lab(result, tmp_path, page):
    """JupyterLab, with the explorer's notebook run on the result."""
    copy_workbook(tmp_path / "work")
    notebook = nbformat.read(path := tmp_path / "work/notebooks/explore.ipynb", 4)
    notebook.cells[1].source = f"{HEADER}\nstored = {str(result.folder)!r}"
    nbformat.write(notebook, path)
    with serving(tmp_path, ["trtlab", "lab", tmp_path / "work"], "--jupyter-arg=") as address:
        page.set_default_timeout(180_000)
        page.goto(f"{address}/notebooks/explore.ipynb?token=test")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("() => window.jupyterapp.commands.execute('notebook:run-all-cells')")
        yield page


def test_every_control_in_jupyterlab(result, lab, tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    explorer = lab.locator(".jp-OutputArea-output", has=lab.locator("img.trtlab-panel"))
    label = result.labels["tensorrt"]

    def choose(control, option):
        explorer.get_by_label(control, exact=True).select_option(label=option)

    def readout(control):
        return explorer.locator(".widget-slider", has_text=control).locator(".widget-readout")

    def slide(control, value):
        readout(control).fill(str(value))
        readout(control).press("Enter")

    def shows(text):
        expect(explorer).to_contain_text(text)

    def pair(output, sample=result.focus):
        return (result.tensors[sample, backend][output] for backend in ("reference", "tensorrt"))

    def picture(selector):
        image = explorer.locator(selector)
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(image.evaluate(PIXELS)))).convert("RGB"), int)

    def redrawn(selector, action):
        source = explorer.locator(selector).get_attribute("src")
        action()
        expect(explorer.locator(selector)).not_to_have_attribute("src", source)
        explorer.locator(selector).evaluate("image => image.decode()")
        return picture(selector)

    right, wrong = (scores[0, 0, 8, :8] for scores in pair("chance"))
    cut = max(np.arange(1, 100) / 100, key=lambda cut: np.sum((right >= cut) != (wrong >= cut)))
    slide("Threshold", cut)
    shows(f"{label}: {np.sum(wrong >= cut)} box")
    expect(explorer.locator(".changes tr")).to_have_count(1 + int(np.sum((right >= cut) != (wrong >= cut))))
    choose("Class", "sea")
    shows(f"{label}: {np.sum(wrong[1::2] >= cut)} box")
    explorer.screenshot(path=tmp_path / "boxes.png")

    choose("Output", "logit")
    shows("pixels differ")
    slide("Slice", 1)
    slide("Threshold", 0.8)
    right, wrong = pair("chance")
    shows(f"{np.sum((right[1] > 0.8) != (wrong[1] > 0.8))} pixels differ")
    choose("Output", "chance")
    expect(readout("Threshold")).to_have_text("0.50")
    shows(f"{np.sum((right > 0.5) != (wrong > 0.5), (1, 2, 3)).max()} pixels differ")

    choose("Output", "classes")
    expect(explorer.get_by_label("Class", exact=True)).to_have_value("all")
    expect(readout("Threshold")).to_have_text("0.33")
    choose("Class", "sand")
    choose("Sample", f"sample {1 - result.focus}")
    shows(f"The layers were measured on sample {result.focus}")
    expect(explorer.get_by_label("Class", exact=True)).to_have_value("sand")
    slide("Slice", 0)
    right, wrong = (scores[0] for scores in pair("classes", 1 - result.focus))
    shows(f"{np.sum((right.argmax(0) == 2) != (wrong.argmax(0) == 2))} pixels differ in sand")
    slide("Probe row", 3)
    slide("Probe column", 11)
    shows("At row 3, column 11")
    shows(f"{label}{''.join(f'{value:.6g}' for value in wrong[:, 3, 11])}")

    opaque = redrawn("img.trtlab-panel >> nth=1", lambda: slide("Opacity", 1))
    centres = ((np.arange(16) + 0.5) * len(opaque) / 16).astype(int)
    np.testing.assert_array_equal((opaque[np.ix_(centres, centres)] == (230, 159, 0)).all(-1), wrong.argmax(0) == 2)
    assert np.abs(redrawn("img.trtlab-panel >> nth=2", lambda: slide("Wipe", 0)) - opaque).mean() < 3
    zoomed = redrawn("img.trtlab-panel >> nth=1", lambda: slide("Zoom", 4))
    centres = ((np.arange(4) + 0.3) * len(zoomed) / 4).astype(int)
    is_sand = wrong.argmax(0)[1:5, 9:13] == 2
    np.testing.assert_array_equal((zoomed[np.ix_(centres, centres)] == (230, 159, 0)).all(-1), is_sand)
    choose("Left", label)
    expect(explorer.get_by_text("0 pixels differ").first).to_have_text(re.compile("^0 "))
    choose("Right", result.labels["ort"])
    shows(f"{np.sum((right.argmax(0) == 2) != (wrong.argmax(0) == 2))} pixels differ in sand")

    choose("Sample", f"sample {result.focus}")
    shows("Softsign")
    after_fault = redrawn("img.trtlab-layer", lambda: slide("Layer", 2))
    shows(f"Add {result.node_errors[2].node}: its own error is {result.node_errors[2].local:.3g}")
    assert after_fault.mean(-1).std() > 20

    lab.evaluate("() => window.jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    for cell in (explorer.locator("td").first, lab.locator(".trtlab .stacked td").first):
        expect(cell).to_have_css("color", "rgb(230, 234, 238)")
    expect(lab.locator(".trtlab").first).to_have_css("background-color", "rgb(17, 17, 17)")
    explorer.screenshot(path=tmp_path / "dark.png")


def test_at_400_pixels_nothing_overflows_and_no_word_is_broken(result, page):
    page.set_viewport_size({"width": 400, "height": 800})
    parts = (show.verdict, show.export, show.chain, show.overlay, show.diagnosis, show.ticket)
    page.set_content("".join(part(result).html for part in parts))
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert page.locator("td").count() > 50 and page.evaluate(BROKEN_WORDS) == []
    assert page.locator(".sample").count() == 1
