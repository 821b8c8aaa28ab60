"""What earlier releases wrote opens whole. `stored/README.md` says what is there."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from graphs import normal, saved, segmenter
from planted import PlantedRunner, found, investigate

import trtlab
from trtlab.batch.cases import read_jobs
from trtlab.batch.summary import read_batch
from trtlab.storage.plain_json import to_json
from trtlab.storage.store import stored_form
from trtlab.workflow.execute import render_stored

STORED = Path(__file__).parents[1] / "stored"
RESULTS = sorted(path.parent.relative_to(STORED).as_posix() for path in STORED.rglob("result.json"))
SECTIONS = ("verdict", "export", "engine", "chain", "shapes", "overlay", "dataset", "diagnosis", "quantization")
SECTIONS += ("cure", "ticket")


def holds(now, then):
    """Whether `now` has all that `then` has, and perhaps more keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("folder", RESULTS)
def test_a_result_opens_whole(folder):
    result = trtlab.load(STORED / folder)
    written = json.loads((STORED / folder / "result.json").read_bytes())
    assert holds(stored_form(result), written)
    assert sum(map(len, result.tensors.values())) == len(written["tensors"]) > 0
    with np.load(STORED / folder / "tensors.npz") as arrays:
        for (sample, backend, name), array in zip(written["tensors"], arrays.values(), strict=True):
            assert result.tensors[sample, backend][name].tobytes() == array.tobytes()
    shown = {name: getattr(trtlab.show, name)(result).html for name in SECTIONS}
    assert result.verdict in shown["verdict"]


def test_a_result_gets_a_page_with_its_culprit_fix_scores_and_reproducer(tmp_path):
    page = render_stored(shutil.copytree(STORED / "0.1.0/result", tmp_path / "out")).read_text(encoding="utf-8")
    expected = ("Softsign_2", "Replace Softsign by its ONNX function body", "80.4", "35.9", "<img")
    expected += ('download="repro.zip"',)
    assert [words for words in expected if words not in page] == []


def test_a_format_1_result_shows_its_pictures_and_a_private_one_keeps_its_quotations_back():
    assert "<img" in trtlab.show.overlay(trtlab.load(STORED / "format-1")).html
    private = trtlab.load(STORED / "format-1-private")
    assert "NonZero" in private.summary and "NonZero" not in private._repr_html_()
    assert "no TensorRT output was examined" in private._repr_html_()


@pytest.mark.parametrize(("home", "out"), [("format-1-batch", "."), ("0.1.0/batch", "out")])
def test_a_batch_and_its_case_file_open_whole(home, out):
    batch = read_batch(STORED / home / out)
    assert holds(to_json(batch), json.loads((STORED / home / out / "batch.json").read_bytes()))
    assert [job.folder for job in read_jobs(STORED / home / "cases.yaml")] == [row.folder for row in batch.rows]


def test_a_kits_result_still_names_its_culprit():
    folder = STORED / "0.1.0/batch"
    result = trtlab.investigate(
        folder / "scatter.onnx", folder / "scatter-input.npy", observed=folder / "kit-result.npz", task="tensor"
    )
    assert found(result) == ("mismatch", "tensorrt", "operator") and result.culprits[0].op == "ScatterND"


def test_a_run_into_a_stored_result_replaces_it_and_keeps_the_users_files(tmp_path):
    out = shutil.copytree(STORED / "0.1.0/result", tmp_path / "out")
    for name in ("notes.txt", "ticket.md"):
        (out / name).write_text("mine")
    investigate(saved(segmenter(), tmp_path), normal(1, 3, 16, 16), out=out)
    assert trtlab.load(out).verdict == "rounding"
    assert not (out / "fixed.onnx").exists() and not (out / "repro.zip").exists()
    assert (out / "notes.txt").read_text() == (out / "ticket.md").read_text() == "mine"


def test_a_field_of_the_wrong_type_is_named(tmp_path):
    written = json.loads((STORED / "format-1/result.json").read_bytes())
    written["links"][0]["state"] = 7
    (tmp_path / "result.json").write_text(json.dumps(written))
    with pytest.raises(trtlab.InputError, match=r"damaged.*links\[0\]\.state"):
        trtlab.load(tmp_path)


def test_every_step_returns_the_same_result(tmp_path):
    case = trtlab.Case.of({"model": saved(segmenter(), tmp_path), "inputs": normal(1, 3, 16, 16)})
    with trtlab.Investigation(case, tmp_path / "out", runner=PlantedRunner()) as lab:
        result = lab.export()
        result.note("Mine.")
        assert lab.finish() is result
    assert (result.verdict, trtlab.load(tmp_path / "out").caveats) == ("rounding", ["Mine."])
