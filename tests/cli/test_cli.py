import errno
import json
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from graphs import graph, normal, saved, segmenter
from planted import Plant, PlantedRunner, compute, investigate
from processes import wait_until_gone

import trtlab
from trtlab.formats.plan import parse_plan
from trtlab.storage import store
from trtlab.targets.runner import BuildOptions
from trtlab.targets.tensorrt import TensorRT, agent

X = normal(1, 3, 16, 16)
pytestmark = pytest.mark.usefixtures("without_gpu")


@pytest.fixture
def files(tmp_path):
    saved(segmenter(), tmp_path)
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "right.npz", **compute(segmenter(), [], {"x": X}, True))
    np.save(tmp_path / "nan.npy", np.full_like(X, np.nan))
    return tmp_path


def refuse(word):
    raise AssertionError(f"{word} is not JSON")


@pytest.mark.parametrize(
    ("observed", "verdict", "status"),
    [("right.npz", "rounding", 0), ("nan.npy", "mismatch", 1), (None, "incomplete", 3)],
)
def test_exit_status_and_strict_json(cli, files, observed, verdict, status):
    done = cli(
        "run",
        "model.onnx",
        "--input",
        "x=x.npy",
        *(["--observed", observed] if observed else []),
        "--no-report",
        "--out",
        "out",
    )
    result = json.loads((files / "out/result.json").read_text(), parse_constant=refuse)
    assert (done.returncode, result["verdict"], result["format"]) == (status, verdict, 1)
    assert done.stdout.startswith(verdict.upper()) and not (files / "out/report.html").exists()
    assert bool(result["engine"]["plan_bytes"]) == (observed is None or bool(agent.load_driver()))


@pytest.mark.parametrize("arguments", [["--input", "right.npz", "--no-report"], ["--colour"], ["--input", "right.npz"]])
def test_bad_input_is_status_2_and_one_message(main, files, arguments):
    done = main("run", "model.onnx", *arguments)
    assert done.returncode == 2 and done.stderr.count("error:") == 1 and "Traceback" not in done.stderr
    if arguments == ["--input", "right.npz"]:
        assert "Stopped: no verdict" in (files / "trtlab-out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flag", "meant"), [("--fp16", "--precision fp16"), ("--minShapes=x:1x3", "--min-shapes"), ("--inputs", "--input")]
)
def test_a_foreign_flag_gets_ours(main, flag, meant):
    assert f"Did you mean {meant}?" in main("run", "model.onnx", flag).stderr


def test_tensorrt_really_parses_and_builds_without_a_gpu():
    with closing(TensorRT()) as runner:
        engine = runner.build(segmenter(), BuildOptions(verbose=True))
        assert parse_plan(engine.plan(), Path()).describe() == runner.label and "[V]" in engine.log


def test_an_operator_that_the_real_parser_refuses_is_narrowed_without_a_gpu(tmp_path):
    result = trtlab.investigate(
        saved(graph("(float[3,3] x) => (float y) { t = Tanh(x)  d = Det(t)  y = Neg(d) }"), tmp_path)
    )
    assert (result.verdict, result.cause.id, [culprit.op for culprit in result.culprits]) == (
        "failure",
        "unsupported",
        ["Det"],
    )


def test_a_plugin_operator_without_a_gpu_is_incomplete(tmp_path):
    model = graph("(float[4] x) => (int64[1,K] y) { y = NonZero(x) }")
    assert trtlab.investigate(saved(model, tmp_path)).verdict == "incomplete"


def test_an_onnx_case_does_not_import_torch(files):
    code = (
        "import sys, trtlab; trtlab.investigate('model.onnx', 'x.npy', "
        "observed='nan.npy'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=files).returncode == 0


def test_the_users_files_are_never_overwritten(main, files):
    (files / "model.onnx").rename(files / "fixed.onnx")
    assert "would be replaced" in main("run", "fixed.onnx", "--out", ".").stderr
    saved(segmenter(), files)
    assert "did not write" in main("run", "model.onnx", "--out", ".").stderr


def test_a_second_run_leaves_nothing_of_the_first(files):
    investigate(files / "model.onnx", X, PlantedRunner(Plant("Softsign")), files / "out", fix=True)
    investigate(files / "model.onnx", X, out=files / "out")
    assert sorted(path.name for path in (files / "out").glob("[!.]*")) == [
        "build.log",
        "result.json",
        "tensors.npz",
    ]


def test_a_full_disk_leaves_the_earlier_result_whole(files, monkeypatch):
    investigate(files / "model.onnx", X, out=files / "out")
    before = {path.name: path.read_bytes() for path in (files / "out").iterdir()}

    def fill(file, *arrays):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", fill)
    with pytest.raises(OSError, match="No space"):
        investigate(files / "model.onnx", X * 2, out=files / "out")
    assert {path.name: path.read_bytes() for path in (files / "out").iterdir()} == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("flags", [[], ["--no-report"]])
def test_ctrl_c_leaves_no_result_and_no_process(tmp_path, flags):
    (tmp_path / "slow.py").write_text(
        "import pathlib, time\ndef build():\n    pathlib.Path('started').touch()\n    time.sleep(600)\n"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "trtlab", "run", "slow.py:build", "--out", "out", *flags], cwd=tmp_path
    ) as run:
        while not (tmp_path / "started").exists() and run.poll() is None:
            time.sleep(0.1)
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    assert children and wait_until_gone(children) == [] and not (tmp_path / "out/result.json").exists()


def test_a_result_reopens_whole(files):
    result = investigate(
        files / "model.onnx", X, PlantedRunner(Plant("Softsign")), files / "out", fix=True, observed=files / "nan.npy"
    )
    reopened = trtlab.load(files / "out")
    assert store.stored_form(reopened) == store.stored_form(result) and reopened.tensors.keys() == result.tensors.keys()
    np.testing.assert_array_equal(reopened.tensors[0, "fixed"]["y"], result.tensors[0, "fixed"]["y"])


def test_doctor_names_each_gap_with_its_advice(main):
    done = main("doctor")
    assert done.returncode == 0 and "can    build engines" in done.stdout and "cannot run engines" in done.stdout
