"""A run that is stopped after its verdict leaves a whole result."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from graphs import branching, normal, saved, segmenter
from PIL import Image
from planted import Plant, PlantedRunner, compute, found, investigate

import trtlab
from trtlab import Case, Investigation
from trtlab.targets.tensorrt import TensorRT, agent

X = normal(1, 4, 8, 8)


class Stalling(PlantedRunner):
    """Calls `stall` in place of one of its builds."""

    def __init__(self, *plants, at, stall):
        super().__init__(*plants)
        self.at, self.stall = at, stall

    def build(self, model, options):
        if self.builds + 1 == self.at:
            self.builds += 1
            self.stall()
        return super().build(model, options)


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def faulty(tmp_path):
    model = branching(1, length=20)
    return saved(model, tmp_path), Plant(model.graph[7].name)


def test_the_verdict_is_printed_and_stored_before_the_search_starts(tmp_path, faulty, capsys):
    seen = []
    runner = Stalling(faulty[1], at=3, stall=lambda: seen.extend([trtlab.load(tmp_path / "out"), capsys.readouterr()]))
    result = investigate(faulty[0], X, runner, tmp_path / "out")
    early, printed = seen
    assert (early.verdict, early.summary, early.cause) == ("mismatch", result.summary, None)
    assert "had not finished" in early.caveats[-1] and f"MISMATCH: {result.summary}" in printed.err
    np.testing.assert_array_equal(early.tensors[0, "tensorrt"]["y"], result.tensors[0, "tensorrt"]["y"])
    assert not any("had not finished" in note for note in trtlab.load(tmp_path / "out").caveats)


def test_an_interrupt_at_any_build_leaves_the_narrowest_finding_and_the_step_can_be_taken_again(tmp_path, faulty):
    whole = investigate(faulty[0], X, runner := PlantedRunner(faulty[1]))
    named = []
    for at in range(3, runner.builds + 1):
        case, out = Case.of({"model": faulty[0], "inputs": X}), tmp_path / str(at)
        with Investigation(case, out, Stalling(faulty[1], at=at, stall=interrupt)) as lab:
            with pytest.raises(KeyboardInterrupt):
                lab.finish()
            left = trtlab.load(out)
            assert left.verdict == "mismatch" and left.reproducer is None and not (out / "repro").exists()
            named.append([culprit.node for culprit in left.culprits])
            assert (found(lab.finish()), lab.result.caveats) == (found(whole), whole.caveats)
    assert named[0] == [] and named[-1] == [faulty[1].node]


def test_the_time_limit_ends_a_search_that_hangs_and_keeps_what_it_had(tmp_path, faulty):
    investigate(faulty[0], X, runner := PlantedRunner(faulty[1]))
    hanging = Stalling(faulty[1], at=runner.builds, stall=lambda: time.sleep(600))
    investigate(faulty[0], X, hanging, tmp_path / "out", time_limit=3, fix=True)
    left = trtlab.load(tmp_path / "out")
    assert (left.verdict, left.cause.proof, left.culprits[0].node) == ("mismatch", "suspected", faulty[1].node)
    assert sum("time limit of 3 s" in note for note in left.caveats) == 2 and not (tmp_path / "out/repro").exists()


def test_outputs_of_a_resized_image_get_no_verdict_before_the_diagnosis_has_cleared_the_input(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8)).save(tmp_path / "a.png")
    model = saved(segmenter(), tmp_path)
    result = investigate(model, tmp_path / "a.png", observed=normal(1, 3, 16, 16), time_limit=0)
    assert result.verdict == "incomplete" and "ended before" in result.summary


def test_recorded_outputs_that_were_not_diagnosed_blame_nobody(tmp_path):
    result = investigate(
        saved(segmenter(), tmp_path), normal(1, 3, 16, 16), observed=normal(1, 3, 16, 16), time_limit=0
    )
    assert found(result) == ("mismatch", None, None)


# Hangs where the diagnosis first calls it, so that the test can stop the run there.
STALL = """
import pathlib, sys, time, os
class Finder:
    def find_spec(name, path, target=None):
        if name == "trtlab.diagnose.explain":
            pathlib.Path("stalled").write_text(str(os.getpid()))
            time.sleep(600)
sys.meta_path.insert(0, Finder)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(
    ("flags", "kernel", "sent", "status"),
    [([], False, "SIGINT", 130), ([], True, "SIGKILL", 1), (["--no-report"], False, "SIGTERM", 130)],
)
def test_a_signal_after_the_verdict_leaves_it_with_no_traceback(tmp_path, flags, kernel, sent, status):
    saved(segmenter(), tmp_path)
    np.save(tmp_path / "x.npy", normal(1, 3, 16, 16))
    np.save(tmp_path / "y.npy", normal(1, 3, 16, 16, seed=1))
    (tmp_path / "sitecustomize.py").write_text(STALL)
    command = [sys.executable, "-m", "trtlab", "run", "model.onnx", "--input", "x.npy", "--observed", "y.npy", *flags]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as run:
        stalled = Path(tmp_path, "stalled")
        while not (stalled.exists() and stalled.read_text()) and run.poll() is None:
            time.sleep(0.1)
        psutil.Process(int(stalled.read_text()) if kernel else run.pid).send_signal(getattr(signal, sent))
        printed, said = run.communicate(timeout=120)
    assert (run.returncode, trtlab.load(tmp_path / "trtlab-out").verdict) == (status, "mismatch")
    assert printed.startswith("MISMATCH") and "Traceback" not in said
    assert flags or "had not finished" in (tmp_path / "trtlab-out/report.html").read_text(encoding="utf-8")


@pytest.mark.skipif(bool(agent.load_driver()), reason="needs a machine with no NVIDIA driver")
def test_recorded_outputs_wait_for_no_engine_that_cannot_run(tmp_path, monkeypatch):
    model, x, started = segmenter(), normal(1, 3, 16, 16), []
    connected = TensorRT._connected
    monkeypatch.setattr(TensorRT, "_connected", lambda self: started.append(self) or connected(self))
    case = Case.of({"model": saved(model, tmp_path), "inputs": x, "observed": compute(model, [], {"x": x}, True)})
    with Investigation(case) as lab:
        assert lab.finish().verdict == "rounding" and not started
        assert lab.build().engine.plan_bytes > 1000 and lab.result.verdict == "rounding"
