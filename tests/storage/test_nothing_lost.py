"""A result folder also holds the user's files, and two runs may want it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from graphs import normal, saved, segmenter
from planted import Plant, PlantedRunner, investigate

import trtlab
from trtlab import Case, InputError, Investigation
from trtlab.batch.run import run_batch
from trtlab.jupyter import form
from trtlab.report.console import describe

X = normal(1, 3, 16, 16)
STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def run(tmp_path):
    def run(*plants, **settings):
        return investigate(saved(segmenter(), tmp_path), X, PlantedRunner(*plants), tmp_path / "out", **settings)

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_added_and_edited_files_outlive_a_rerun(run, out):
    run(Plant("Softsign"), fix=True)
    mine = ["exported.onnx", "fixed.onnx", "repro/notes.txt", "repro/repro.py", "report.html"]
    for name in mine:
        (out / name).write_text("mine")
    assert "fixed.onnx" not in describe(run())
    assert contents(out).keys() == {*mine, "build.log", "result.json", "tensors.npz"}
    with pytest.raises(InputError, match="fixed.onnx that trtlab did not write"):
        run(Plant("Softsign"), fix=True)
    run(Plant("Softsign"))
    now = contents(out)
    assert now["repro/repro.py"] != b"mine"
    assert {name for name in now if now[name] == b"mine"} == {*mine, "kept.1/repro/repro.py"} - {"repro/repro.py"}


def test_a_result_without_a_manifest_is_kept_whole(run, out):
    run(Plant("Softsign"), fix=True)
    (out / ".trtlab").write_text("")
    (out / "fixed.onnx").write_text("edited")
    before = contents(out)
    (out / "repro/notes.txt").write_text("mine")
    run(), run()
    assert contents(out / "kept.1") == before and trtlab.load(out / "kept.1").verdict == "mismatch"
    assert contents(out / "repro") == {"notes.txt": b"mine"} and not (out / "kept.2").exists()


def test_a_manifest_cannot_name_a_file_outside_its_folder(run, out, tmp_path):
    run(Plant("Softsign"))
    listed = json.loads((out / ".trtlab").read_text())
    shutil.copy(out / "build.log", tmp_path / "outside")
    (out / ".trtlab").write_text(json.dumps({"repro/../../outside": listed["build.log"], **listed}))
    run()
    assert (tmp_path / "outside").exists()


def test_a_batch_keeps_the_first_releases_files_and_the_users(tmp_path, out):
    shutil.copytree(STORED / "format-1-batch", out)
    (tmp_path / "cases.yaml").write_text("cases: [{name: one, model: gone.onnx}]")
    before = contents(out)
    run_batch(tmp_path / "cases.yaml", out)
    (out / "index.html").write_text("mine")
    run_batch(tmp_path / "cases.yaml", out)
    assert contents(out / "kept.1") == {"batch.json": before.pop("batch.json")}
    assert contents(out / "kept.2") == {"index.html": b"mine"} and before.items() <= contents(out).items()


def test_a_folder_takes_one_run_at_a_time(run, out, cli, tmp_path):
    case = Case.of({"model": saved(segmenter(), tmp_path), "inputs": X})
    with Investigation(case, out, PlantedRunner()), ThreadPoolExecutor() as pool:
        done = cli("run", "model.onnx", "--out", "out")
        assert done.returncode == 2 and "Another run is writing" in done.stderr
        assert "Another run is writing" in str(pool.submit(run).exception())
    assert run().verdict == "rounding"


def test_a_notebook_does_not_write_over_a_result_that_came_between_its_steps(run, out, tmp_path):
    lab = Investigation(Case.of({"model": saved(segmenter(), tmp_path), "inputs": X}), out, PlantedRunner())
    lab.infer()
    run(name="between")
    with pytest.raises(InputError, match="Another run has written"):
        lab.finish()
    assert trtlab.load(out).name == "between"


def test_the_form_replaces_only_a_case_of_the_same_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(form, "investigate", investigate)
    np.save("x.npy", X)
    sheet, folders = trtlab.case_form(), []
    sheet.entries["model"].value, sheet.entries["inputs"].value = str(saved(segmenter(), tmp_path)), "x.npy"
    for name in ("", "", "α", "β", "α"):
        sheet.entries["name"].value = name
        sheet.run_button.click()
        folders.append(sheet.result.folder.name)
    assert folders == ["model.onnx", "model.onnx-2", "unnamed", "unnamed-2", "unnamed"]
