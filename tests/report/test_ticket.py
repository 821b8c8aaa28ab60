import html
import zipfile
from dataclasses import replace

import pytest
from graphs import normal, saved, segmenter
from planted import NoGpu, Plant, PlantedRunner, investigate

from trtlab import show
from trtlab.report.ticket import ticket_of
from trtlab.result import Cause, Culprit, ModelSummary, Result

X = normal(1, 3, 16, 16)


def test_a_fusions_ticket_names_its_nodes_gives_the_fix_and_says_each_thing_once(tmp_path):
    runner, out = PlantedRunner(Plant("Conv", after="Softsign")), tmp_path / "out"
    result = investigate(saved(segmenter(), tmp_path), X, runner, out, fix=True)
    text = (out / "ticket.md").read_text(encoding="utf-8")
    assert text.startswith("# Softsign + Conv: wrong result when fused") and result.fix.summary in text
    assert zipfile.ZipFile(out / "repro.zip").read("repro/ticket.md").decode() == text
    lines = [line for line in text.splitlines() if len(line) > 3]
    assert len(lines) == len(set(lines)) and text.count(result.culprits[0].pattern) == 1
    assert html.unescape(show.diagnosis(result).html).count(result.culprits[0].pattern) == 1
    # An engine that is also unsteady has another cause, and the same nodes.
    unsteady = replace(result, cause=replace(result.cause, id="nondeterminism"))
    assert ticket_of(unsteady).text.startswith("# Softsign + Conv: results vary")
    assert text.strip() in html.unescape(show.ticket(result).html)
    assert result.fix.summary not in ticket_of(replace(result, fix=replace(result.fix, verified=False))).text


def test_a_mismatch_without_a_reproducer_has_a_ticket_that_says_why(tmp_path):
    model = saved(segmenter(), tmp_path, "secret.onnx")
    healthy = investigate(model, X[:, ::-1].copy())
    assert ticket_of(healthy) is None
    result = investigate(model, X, NoGpu(), tmp_path / "out", observed=healthy.tensors[0, "tensorrt"])
    text = (tmp_path / "out/ticket.md").read_text(encoding="utf-8")
    assert "no reproducer: the fault is in our calling code" in text and "cv::cvtColor" in text
    assert "secret" not in text and "Your" not in text and "NVIDIA" not in text and "Operating System" not in text
    blamed = ticket_of(replace(result, stage="tensorrt"))
    assert "recorded elsewhere" in blamed.lack and "**NVIDIA GPU**: (please fill in)" in blamed.text


def test_files_are_linked_only_if_they_are_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = investigate(saved(segmenter(), tmp_path), X, PlantedRunner(Plant("Softsign")), "my out", fix=True)
    assert 'href="my%20out/repro.zip"' in show.ticket(result).html
    assert 'href="my%20out/fixed.onnx"' in show.cure(result).html
    result.folder = None
    assert all("not kept" in part(result).html for part in (show.ticket, show.cure))


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize(
    ("stage", "cause", "op", "where", "addressee"),
    [
        ("tensorrt", "operator", "Resize", "TensorRT", "NVIDIA"),
        ("tensorrt", "unsupported", "Det", "TensorRT", "NVIDIA"),
        ("tensorrt", "unsupported", "Mine", "A custom operator's plugin", "whoever supplies that plugin"),
        ("tensorrt", "calibration", None, "The INT8 calibration", "whoever calibrates the engine"),
        ("tensorrt", "range", "Pow", "The choice of half precision", "whoever chooses the engine's precision"),
        ("conversion", "range", "Pow", "The deployed graph", "whoever converts the graph"),
        ("export", "baked-trace", None, "The export to ONNX", "the model's author"),
        ("export", "exporter-lowering", "AveragePool", "The export to ONNX", "PyTorch"),
        ("engine-file", "stale-engine", None, "Your engine file", "whoever builds the engine"),
    ],
)
def test_a_fault_goes_to_whoever_can_mend_it(stage, cause, op, where, addressee, private):
    result = Result("m", "mismatch", stage, Cause(cause, "reproduced", "Why."), [Culprit("n", op)] if op else [])
    result.model, result.case = ModelSummary("read", 18, "fp32", [], [], {}, 0, ["Mine"]), {"private": private}
    ticket = ticket_of(result)
    assert f"<dt>Where</dt><dd>{where}" in html.unescape(show.verdict(result).html)
    assert ticket.origin.addressee == addressee
    assert ("NVIDIA" in show.ticket(result).html) == (addressee == "NVIDIA")
    assert not (private and "Mine" in ticket.text)


def test_a_later_culprits_error_is_told_with_its_operator(tmp_path):
    result = investigate(saved(segmenter(), tmp_path), X, PlantedRunner(Plant("Softsign")))
    later = replace(result.culprits[0], op="MatMul", pattern="Its result is too large.")
    assert "MatMul: Its result is too large." in ticket_of(replace(result, culprits=[*result.culprits, later])).text
