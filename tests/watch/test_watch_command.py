import sys
from pathlib import Path

import pytest

import trtlab
from trtlab.base.bundled import DATA
from trtlab.cli import main

MODEL, PHOTO = str(DATA / "unet.onnx"), str(DATA / "images/coins.png")
SEGMENT = [sys.executable, str(DATA / "segment.py"), MODEL, PHOTO]
WATCH = ["watch", MODEL, "--input", PHOTO, "--no-report"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, without_gpu):
    monkeypatch.chdir(tmp_path)


def mended(more=""):
    text = (DATA / "segment.py").read_text().replace("reshape(1, 3, height, width)", "transpose(2, 0, 1)[None]")
    Path("mended.py").write_text(text + more)
    return [sys.executable, "mended.py", MODEL, PHOTO]


def test_watch_and_run_on_its_capture_give_one_result(capfd):
    assert main([*WATCH, "--", *SEGMENT]) == 1
    printed = capfd.readouterr().out
    assert printed.startswith("Objects cover") and "segment.py:13" in printed
    assert main(["run", *WATCH[1:], "--observed", "trtlab-out/trtlab.capture", "--out", "again"]) == 1
    first, second = trtlab.load("trtlab-out"), trtlab.load("again")
    assert first.cause.id == "input-layout" and (first.cause, first.program) == (second.cause, second.program)


def test_final_results_need_not_exist_before_and_must_be_of_this_run(capfd):
    words = [*WATCH, "--observed", "logits.npy", "--"]
    assert main([*words, *mended("np.save('logits.npy', logits)")]) == 0
    assert [answer.state for answer in trtlab.load("trtlab-out").program.answers] == ["right"] * 3
    assert main([*words, *mended()]) == 2
    assert "logits.npy is older than this run" in capfd.readouterr().err


def test_a_program_that_fails_after_right_calls_is_no_pass():
    assert main([*WATCH, "--", *mended("sys.exit(7)")]) == 3
    assert "ended with status 7" in trtlab.load("trtlab-out").summary


def test_a_file_of_the_users_is_not_overwritten(capfd):
    Path("trtlab.capture").write_text("mine")
    assert main([*WATCH, "--out", ".", "--", *SEGMENT]) == 2
    assert "a file of yours" in capfd.readouterr().err and Path("trtlab.capture").read_text() == "mine"


@pytest.mark.parametrize(
    "words, message",
    [
        ([], "No program was given"),
        (["python", "infer.py"], "Put -- before the program"),
        (["--calls", "0", "--", "touch", "ran"], "at least 1"),
        (["--precision", "fp17", "--", "touch", "ran"], "precision cannot be"),
        (["--", "true"], "no call to judge"),
    ],
)
def test_bad_usage_is_named_before_the_program_runs(capfd, words, message):
    assert main([*WATCH, *words]) == 2
    assert message in capfd.readouterr().err and not Path("ran").exists()


def test_the_recorder_is_written_for_a_device():
    assert main(["recorder", "device"]) == 0
    assert sorted(path.name for path in Path("device").iterdir()) == ["trtlab_record.h", "trtlab_record.py"]
