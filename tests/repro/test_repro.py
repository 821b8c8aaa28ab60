import subprocess
import sys
import zipfile

import numpy as np
import onnx
from graphs import graph, normal, saved, secret_model, segmenter
from planted import Plant, PlantedRunner, investigate

from trtlab import Case, Investigation
from trtlab.graph import walk
from trtlab.repro.plugins import copy_plugin
from trtlab.workflow import steps

X = normal(2, 3, 30, 30)


def test_the_bundle_is_small_valid_and_holds_nothing_of_the_users(tmp_path):
    result = investigate(secret_model(tmp_path), X, PlantedRunner(Plant("Conv", after="Softsign")), tmp_path / "out")
    folder = tmp_path / "out/repro"
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == ["Softsign", "Conv"]
    assert np.load(folder / "inputs.npz")["input0"].shape == (1, 1, 6, 6)
    theirs = walk.constant(segmenter().graph.initializers["w2"])
    assert not np.isin(onnx.numpy_helper.to_array(model.graph.initializer[0]), theirs).any()
    with zipfile.ZipFile(tmp_path / "out/repro.zip") as archive:
        assert {
            "repro/repro.py",
            "repro/ticket.md",
            "repro/verbose.log",
            "repro/inputs.json",
            "repro/input0.raw",
        } <= set(archive.namelist())
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())
    assert not any("your" in line for line in result.reproducer.discloses)
    assert all(
        field in result.reproducer.ticket
        for field in ("TensorRT Version", "Driver", "CUDNN", "latest release", "other frameworks")
    )


class NeedsTheData(PlantedRunner):
    """Wrong only on negative zeros, which random data never has."""

    def build(self, model, options):
        engine, runner = super().build(model, options), self

        def run(feeds, plain=engine.run):
            marked = any(np.any(np.signbit(array) & (array == 0)) for array in feeds.values())
            engine.plants = runner.plants if marked else ()
            return plain(feeds)

        engine.run = run
        return engine


def test_data_that_the_fault_needs_is_disclosed_or_left_out(tmp_path):
    x, runner = X.copy(), NeedsTheData(Plant("secret_Conv_0"), Plant("Conv0"))
    x[0, 0, 0, 0] = -0.0
    shared = investigate(secret_model(tmp_path), x, runner, tmp_path / "out")
    assert "values of your input" in shared.reproducer.discloses[-1]
    private = investigate(secret_model(tmp_path), x, runner, tmp_path / "out", private=True)
    assert private.reproducer is None and not (tmp_path / "out/repro").exists() and "--private" in private.caveats[-1]


def test_the_script_says_when_it_cannot_run(tmp_path, without_gpu):
    result = investigate(secret_model(tmp_path), X, PlantedRunner(Plant("Softsign")), tmp_path / "out")
    assert result.reproducer.confirmed is None and "import trtlab" not in (tmp_path / "out/repro/repro.py").read_text()
    assert subprocess.run([sys.executable, tmp_path / "out/repro/repro.py"], capture_output=True).returncode == 2


def test_a_fault_that_needs_no_size_or_values_is_shrunk_in_one_build(tmp_path):
    runner = PlantedRunner(Plant("Softsign"))
    result = investigate(secret_model(tmp_path), X, runner, tmp_path / "out")
    assert "took 3 builds" in result.experiments[-1]
    # The two engines of the verdict, the search, the smallest piece, and its verbose log.
    assert runner.builds == 2 + 3 + 1 + 1


def test_the_bundle_follows_the_first_culprit_although_that_is_found_last(tmp_path):
    text = "(float[2,8] x) => (float[2,8] y) {a = Neg(x)  b = Tanh(a)  c = Abs(b)  y = Softsign(c)}"
    runner = PlantedRunner(Plant("Tanh", after="Neg"), Plant("Softsign"))
    result = investigate(saved(graph(text), tmp_path), normal(2, 8), runner, tmp_path / "out")
    assert [culprit.op for culprit in result.culprits] == ["Neg", "Tanh", "Softsign"]
    assert [node.op_type for node in onnx.load(tmp_path / "out/repro/model.onnx").graph.node] == ["Neg", "Tanh"]


def small_fault(tmp_path):
    model = saved(graph("(float[2,8] x) => (float[2,8] y) { y = Softsign(x) }"), tmp_path)
    case = Case.of({"model": model, "inputs": normal(2, 8)})
    return Investigation(case, tmp_path / "out", PlantedRunner(Plant("Softsign")))


def test_a_fix_after_the_finish_reaches_the_ticket_in_the_zip(tmp_path):
    def packed():
        with zipfile.ZipFile(tmp_path / "out/repro.zip") as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    with small_fault(tmp_path) as lab:
        lab.finish()
        before = packed()
        (tmp_path / "out/repro/repro.py").write_text("mine")
        fix = lab.cure().fix
        lab.finish()
    ticket = (tmp_path / "out/ticket.md").read_bytes()
    assert fix.summary.encode() in ticket and packed() == before | {"repro/ticket.md": ticket} != before
    assert (tmp_path / "out/repro/ticket.md").read_bytes() == ticket
    assert (tmp_path / "out/repro/repro.py").read_text() == "mine"


def test_a_defect_in_packing_is_a_note(tmp_path, monkeypatch):
    monkeypatch.delenv("TRTLAB_DEBUG")
    monkeypatch.setattr(steps, "pack", lambda *arguments: 1 / 0)
    with small_fault(tmp_path) as lab:
        result = lab.finish()
    assert result.cause.id == "operator" and "packing of the reproducer stopped on a defect" in result.caveats[-1]


def test_two_plugins_of_one_name_are_both_taken_along(tmp_path):
    for owner in "ab":
        (tmp_path / owner).mkdir()
        (tmp_path / owner / "plugin.so").write_text(owner)
    copies = [tmp_path / copy_plugin(str(tmp_path / owner / "plugin.so"), tmp_path) for owner in "ab"]
    assert [(path.name, path.read_text()) for path in copies] == [("plugin.so", "a"), ("plugin.so", "b")]


def test_a_refused_sequence_gets_a_reason_in_place_of_a_reproducer(tmp_path):
    text = "(float[4,16] x, int64 i) => (float[1,16] y) { s = SplitToSequence(x)  y = SequenceAt(s, i) }"
    runner = PlantedRunner(Plant("SplitToSequence", "unsupported"), Plant("SequenceAt", "unsupported"))
    result = investigate(saved(graph(text, i=np.int64(1)), tmp_path), normal(4, 16), runner, fix=True)
    assert result.culprits[0].op == "SplitToSequence" and "give a sequence" in result.caveats[-1]
