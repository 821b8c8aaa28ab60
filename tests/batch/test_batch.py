import json
import subprocess
import sys
import time
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
from graphs import normal, saved, segmenter
from planted import compute
from processes import wait_until_gone

import trtlab
from trtlab.batch.cases import read_jobs
from trtlab.batch.gpus import free_gpu, lanes
from trtlab.batch.index import index_page
from trtlab.batch.summary import Batch, Row, read_batch

X = normal(1, 3, 16, 16)
pytestmark = pytest.mark.usefixtures("without_gpu")


@pytest.fixture
def write(tmp_path):
    saved(segmenter(), tmp_path)
    np.save(tmp_path / "x.npy", X)
    for name, x in (("right", X), ("wrong", X[:, ::-1].copy())):
        np.save(tmp_path / f"{name}.npy", compute(segmenter(), [], {"x": x}, True)["y"])

    def write(*cases):
        lines = "".join(f"  - {{{case}}}\n" for case in cases)
        (tmp_path / "cases.yaml").write_text(
            f"defaults: {{model: model.onnx, inputs: x.npy, observed: right.npy}}\ncases:\n{lines}"
        )

    return write


def test_defaults_and_matrices_spread_into_jobs(tmp_path):
    text = (
        "defaults: {model: m.py:f, model_args: {a: 1}}\nmatrix: {opset: "
        "[17]}\ncases:\n- name: c\n  matrix: {model_args.b: [2, 3]}\n"
    )
    (tmp_path / "cases.YAML").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    jobs = read_jobs(tmp_path / "cases.YAML")
    assert [(job.name, job.values["model_args"]) for job in jobs] == [
        ("c opset=17 b=2", {"a": 1, "b": 2}),
        ("c opset=17 b=3", {"a": 1, "b": 3}),
    ]


def test_names_cannot_leave_the_folder_or_collide(tmp_path):
    (tmp_path / "cases.yaml").write_text(
        "cases: [{name: ../up}, {name: A}, {name: a}, {name: index.html}, {name: CON}]"
    )
    folders = [job.folder for job in read_jobs(tmp_path / "cases.yaml")]
    assert len(set(folders)) == 5 and not any("." in folder or "/" in folder or folder == "con" for folder in folders)


def test_each_lane_gets_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert (lanes(None, 2), lanes(3, 2), lanes(2, 1)) == (["2", "5"], ["2", "5", "2"], [None, None])


def test_the_index_names_a_release_only_for_the_cases_that_ran_on_it():
    old = Row("old", "", {}, "", "mismatch", "Wrong.", environment={"TensorRT": "TensorRT 8.6.0", "GPU": "Orin"})
    recorded, broken = Row("recorded", "", {}, "", "rounding"), Row("broken", "", {}, "", "error")
    heading, cases = index_page(Batch([old, recorded]), "t", []).split("<h2>Cases")
    assert "8.6.0" not in heading and cases.count("TensorRT 8.6.0 on Orin") == 1
    heading, cases = index_page(Batch([old, broken]), "t", []).split("<h2>Cases")
    assert "TensorRT 8.6.0 on Orin" in heading and "8.6.0" not in cases


@pytest.mark.browser
def test_a_broken_case_costs_no_other_its_report(main, tmp_path, write, page):
    write(
        "name: '<b>grid</b>', matrix: {tf32: [true], observed: [right.npy, wrong.npy]}",
        "name: broken, model: gone.onnx",
    )
    assert main("batch", "cases.yaml", "--out", "out", "--jobs", 2).returncode == 1
    assert [row.verdict for row in read_batch(tmp_path / "out").rows] == ["rounding", "mismatch", "error"]
    suite = ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    page.goto((tmp_path / "out/index.html").as_uri())
    assert page.locator("h2").all_inner_texts() == ["Cases that fail", "<b>grid</b>", "The other cases"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
    page.locator("a", has_text="mismatch").first.click()
    assert "red and blue swapped" in page.inner_text("body")


def test_a_killed_batch_resumes_with_every_result_whole(main, tmp_path, write):
    write(*(f"name: case-{index}" for index in range(3)))
    with subprocess.Popen(
        [sys.executable, "-m", "trtlab", "batch", "cases.yaml", "--out", "out", "--jobs", "1"], cwd=tmp_path
    ) as batch:
        while not list((tmp_path / "out/case-1").glob(".partial-*")) and batch.poll() is None:
            time.sleep(0.02)
        children = psutil.Process(batch.pid).children(recursive=True)
        batch.kill()
    assert wait_until_gone(children) == []
    assert main("batch", "cases.yaml", "--out", "out", "--jobs", 2).returncode == 0
    assert [row.resumed for row in read_batch(tmp_path / "out").rows] == [True, False, False]
    for folder in (tmp_path / "out").glob("case-*"):
        assert (
            trtlab.load(folder).verdict == "rounding"
            and (folder / "report.html").exists()
            and not list(folder.glob(".partial-*"))
        )


def test_only_changed_cases_run_again_and_a_baseline_shows_it(main, tmp_path, write):
    (tmp_path / "own.npy").write_bytes((tmp_path / "right.npy").read_bytes())
    write("name: same", "name: data, observed: own.npy", "name: setting, observed: wrong.npy")
    main("batch", "cases.yaml", "--out", "out", "--no-report", "--jobs", 2)
    (tmp_path / "before").mkdir()
    (tmp_path / "before/batch.json").write_bytes((tmp_path / "out/batch.json").read_bytes())
    (tmp_path / "own.npy").write_bytes((tmp_path / "wrong.npy").read_bytes())
    write("name: same", "name: data, observed: own.npy", "name: setting")
    main("batch", "cases.yaml", "--out", "out", "--no-report", "--jobs", 2, "--baseline", "before")
    batch = json.loads((tmp_path / "out/batch.json").read_text())
    assert [row["resumed"] for row in batch["rows"]] == [True, False, False]
    assert [(change["name"], change["kind"]) for change in batch["changes"]] == [
        ("data", "worse"),
        ("setting", "better"),
    ]


def test_a_batch_runs_on_a_real_dask_cluster(main, tmp_path, write):
    from distributed import LocalCluster

    write("name: good", "name: bad, observed: wrong.npy")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        done = main("batch", "cases.yaml", "--out", "out", "--no-report", "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 2
    assert [row.state for row in read_batch(tmp_path / "out").rows] == ["rounding", "mismatch (channel-order)"], (
        done.stderr
    )


def test_dask_jobs_on_one_host_take_different_gpus():
    from distributed import Client

    with Client(n_workers=0, host="127.0.0.1", dashboard_address=None):
        with free_gpu(2) as first, free_gpu(2) as second:
            assert {first, second} == set(lanes(None, 2))
        with free_gpu(2) as again:
            assert again == first
