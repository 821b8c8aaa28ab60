import html
import re
from pathlib import Path

import numpy as np
import pytest
from graphs import graph, normal, saved, secret_model, segmenter
from planted import Plant, PlantedRunner, investigate

import trtlab
from trtlab import show
from trtlab.base.scrub import scrub
from trtlab.batch.index import index_page
from trtlab.batch.summary import Batch, Row
from trtlab.graph import walk
from trtlab.workflow.execute import report_stored

X = normal(1, 3, 16, 16)
MARKUP = '<img src=x onerror="window.broken=1">$x$ `; {a} &amp;'


def report_of(result):
    return report_stored(result.folder).with_suffix(".html")


@pytest.mark.browser
def test_the_page_opens_with_the_verdict_works_offline_and_keeps_names_as_text(tmp_path, page):
    model = segmenter()
    walk.node_named(model, "Softsign_2").name = model.graph.outputs[0].name = MARKUP
    path = saved(model, tmp_path, "a {b} $c & é.onnx")
    report = report_of(
        investigate(path, X, PlantedRunner(Plant("Softsign")), tmp_path / "o {u} t", fix=True, name=MARKUP)
    )
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    text = page.inner_text("body")
    assert text.split("\n")[:2] == [MARKUP, "Mismatch: a real fault"] and page.title() == f"trtlab: {MARKUP}"
    assert page.locator("h2").all_inner_texts() == [
        "Export",
        "Engine",
        "Inference",
        "Overlay",
        "Diagnosis",
        "Fix",
        "For the ticket",
    ]
    assert page.evaluate("window.broken") is None and [url for url in requests if not url.startswith("data:")] == [
        report.as_uri()
    ]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert "lab.export" not in text and str(tmp_path) not in text and str(Path.home()) + "/" not in text


def test_a_private_page_holds_no_name_and_no_picture(tmp_path):
    result = investigate(
        secret_model(tmp_path),
        normal(2, 3, 30, 30),
        PlantedRunner(Plant("Softsign")),
        tmp_path / "out",
        private=True,
        fix=True,
    )
    text = report_of(result).read_text(encoding="utf-8")
    assert "Softsign" in text and "secret" not in text and "data:image" not in text


@pytest.mark.parametrize(
    ("shape", "reading"),
    [
        ((1, 1, 16, 16), "a mask"),
        ((2, 16, 16, 3), "a mask"),
        ((1, 2, 8, 9, 10), "a mask"),
        ((1, 17, 3), "keypoints"),
        ((2, 10), "class scores"),
        ((1, 20, 30), "a plain tensor"),
        ((), "a plain tensor"),
    ],
)
@pytest.mark.parametrize("tail", ["Identity(t)", "Log(t)"], ids=["finite", "nan"])
def test_every_kind_of_output_gets_a_picture_and_an_explorer(tmp_path, shape, reading, tail):
    kind = f"float[{','.join(map(str, shape))}]" if shape else "float"
    model = graph(f"({kind} x) => ({kind} y) {{ t = Tanh(x)  y = {tail} }}")
    result = investigate(
        saved(model, tmp_path), [{"x": normal(*shape, seed=seed)} for seed in (0, 1)], PlantedRunner(Plant("Tanh"))
    )
    assert f"read as {reading}" in show.overlay(result).html and "<img" in show.overlay(result).html
    assert "Over 2 samples" in result._repr_html_()
    explorer = trtlab.explore(result)
    before = [panel.value for panel in explorer.panels]
    explorer.sample.value = 1 - explorer.sample.value
    assert [panel.value for panel in explorer.panels] != before


def test_the_explorers_controls_redraw_and_probe(tmp_path):
    explorer = trtlab.explore(
        investigate(saved(segmenter(), tmp_path), X, PlantedRunner(Plant("Softsign")), tmp_path / "out").folder
    )
    seen = {explorer.panels[1].value}
    for control, value in ((explorer.opacity, 1), (explorer.label, 2), (explorer.right, "ort"), (explorer.row, 0)):
        control.value = value
        seen.add(explorer.panels[1].value)
    logit = explorer.view.expected[0, 1, 0, explorer.column.value]
    assert len(seen) == 5 and f"{logit:.6g}" in explorer.probe.value
    stepper = explorer.children[-1]
    culprit, stepper.layer.value = stepper.picture.value, 0
    assert stepper.picture.value != culprit


def test_the_page_shows_what_the_network_saw(tmp_path):
    result = investigate(saved(segmenter(), tmp_path), X)
    flipped = investigate(tmp_path / "model.onnx", X[:, ::-1].copy()).tensors[0, "tensorrt"]
    result = investigate(tmp_path / "model.onnx", X, observed=flipped)
    np.testing.assert_array_equal(result.tensors[0, "seen"]["x"], X[:, ::-1])
    assert "as the network got it" in show.diagnosis(result).html and "cv::cvtColor" in html.unescape(
        show.verdict(result).html
    )


def test_the_form_saves_a_case_that_a_batch_reads(tmp_path, monkeypatch):
    from trtlab.batch.cases import read_jobs

    monkeypatch.chdir(tmp_path)
    saved(segmenter(), tmp_path)
    form = trtlab.case_form()
    form.entries["model"].value, form.entries["precision"].value, form.file.value = (
        "model.onnx",
        "fp61",
        "cases/one.yaml",
    )
    form.save_button.click()
    assert "choose from" in form.message.value
    form.entries["precision"].value = "fp16"
    form.save_button.click()
    (job,) = read_jobs(tmp_path / "cases/one.yaml")
    assert trtlab.Case.of(job.values, job.base).precision == "fp16"
    form.save_button.click()
    assert "not overwritten" in form.message.value


def test_the_verdict_says_that_a_kits_outputs_were_recorded():
    result = trtlab.start({}, demo="scatter-kit").finish()
    assert "H100 80GB HBM3, TensorRT 8.6.0 (recorded by the kit)" in show.verdict(result).html


def test_a_batchs_index_puts_failures_first():
    verdicts = {"fine": "match", "unsure": "incomplete", "broken": "mismatch", "lost": "error"}
    rows = [Row(f"case-{name}", name, {}, name, verdict) for name, verdict in verdicts.items()]
    assert re.findall(r">case-(\w+)", index_page(Batch(rows), "title", [])) == ["broken", "lost", "unsure", "fine"]


def test_home_folders_of_any_system_are_scrubbed():
    assert scrub(r"C:\Users\ann\m.onnx /home/bo/x /Users/cy/y") == r"~\m.onnx ~/x ~/y"
