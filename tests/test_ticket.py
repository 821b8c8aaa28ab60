import html
import zipfile
from dataclasses import replace

from graphs import normal, saved, segmenter
from planted import NoGpu, Plant, PlantedRunner, investigate

from trtlab import show
from trtlab.report.ticket import ticket_of

X = normal(1, 3, 16, 16)


def test_a_fusions_ticket_names_its_nodes_gives_the_cure_and_says_each_thing_once(tmp_path):
    runner, out = PlantedRunner(Plant("Conv", after="Softsign")), tmp_path / "out"
    result = investigate(saved(segmenter(), tmp_path), X, runner, out, fix=True)
    text = (out / "ticket.md").read_text(encoding="utf-8")
    assert text.startswith("# Softsign + Conv: wrong result when fused") and result.fix.summary in text
    assert zipfile.ZipFile(out / "repro.zip").read("repro/ticket.md").decode() == text
    lines = [line for line in text.splitlines() if len(line) > 3]
    assert len(lines) == len(set(lines)) and text.count(result.culprits[0].pattern) == 1
    assert text.strip() in html.unescape(show.ticket(result).html)
    assert result.fix.summary not in ticket_of(replace(result, fix=replace(result.fix, verified=False))).text


def test_a_mismatch_without_a_reproducer_has_a_ticket_that_says_why(tmp_path):
    model = saved(segmenter(), tmp_path, "secret.onnx")
    healthy = investigate(model, X[:, ::-1].copy())
    assert ticket_of(healthy) is None
    result = investigate(model, X, NoGpu(), tmp_path / "out", observed=healthy.tensors[0, "tensorrt"])
    text = (tmp_path / "out/ticket.md").read_text(encoding="utf-8")
    assert "no reproducer: the fault is in the calling code" in text and "cv::cvtColor" in text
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
