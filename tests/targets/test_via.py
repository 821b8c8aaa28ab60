"""Reaching TensorRT through a command. The engines are real, and are built without a GPU."""

import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from graphs import normal, saved, segmenter
from processes import wait_until_gone

import trtlab
from trtlab import Case, Investigation
from trtlab.targets.ort import Session
from trtlab.targets.runner import BuildOptions, EngineFailure
from trtlab.targets.tensorrt import TensorRT, connection

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
X = normal(1, 3, 16, 16)


@pytest.fixture
def wrapper(tmp_path):
    def write(script):
        path = tmp_path / "start python"
        path.write_text("#!/bin/sh\n" + script.replace("PYTHON ", f"{shlex.quote(sys.executable)} "))
        path.chmod(0o755)
        return str(path)

    return write


@pytest.fixture
def ssh(tmp_path):
    """A real sshd on loopback. Gives the command that starts this Python through it, and the server."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if sshd is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs sshd")
    if os.geteuid() == 0:  # sshd then needs this empty folder, which only its system service makes
        Path("/run/sshd").mkdir(0o755, exist_ok=True)
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    (tmp_path / "banner").write_text("Authorised use only.\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = [f"AuthorizedKeysFile={tmp_path}/user.pub", f"Banner={tmp_path}/banner", "ListenAddress=127.0.0.1"]
    settings += ["StrictModes=no", "PidFile=none", "PasswordAuthentication=no", "PermitRootLogin=prohibit-password"]
    command = [sshd, "-De", "-f", os.devnull, "-p", str(port), "-h", tmp_path / "host", *(f"-o{s}" for s in settings)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert "listening" in (said := server.stderr.readline()), said
        client = f"ssh -F none -p {port} -i {tmp_path}/user -oBatchMode=yes -oStrictHostKeyChecking=no"
        client += f" -oUserKnownHostsFile={tmp_path}/known {getpass.getuser()}@127.0.0.1"
        yield f"{client} env CUDA_VISIBLE_DEVICES= {sys.executable}", psutil.Process(server.pid)
        server.terminate()


def cut(server, sign=signal.SIGKILL):
    """Ends or stalls the server's side of the line, and returns the Pythons behind it."""
    family = server.children(recursive=True)
    # All are named before any is signalled, since the others may end with it.
    pythons, sessions = ([p for p in family if p.name().startswith(name)] for name in ("python", "sshd"))
    for session in sessions:
        with suppress(psutil.NoSuchProcess):
            session.send_signal(sign)
    return pythons


def test_an_engine_is_built_through_ssh_and_a_cut_line_is_not_blamed_on_tensorrt(ssh):
    via, server = ssh
    with closing(TensorRT(via=via)) as runner:
        assert runner.label.startswith("TensorRT") and runner.build(segmenter(), BuildOptions()).plan()[1:4] == b"trt"
        (worker,) = [p for p in server.children(recursive=True) if "work()" in " ".join(p.cmdline())]
        folder, pythons = Path(worker.cwd()), []
        worker.suspend()  # so that the next build is under way when the line goes
        threading.Timer(0.5, lambda: pythons.extend(cut(server))).start()
        with pytest.raises(EngineFailure, match="connection was lost") as caught:
            runner.build(segmenter(), BuildOptions())
        assert caught.value.kind == "unavailable" and "connection was lost" in runner.lack
        assert len(pythons) == 2 and wait_until_gone(pythons) == [] and not folder.exists()
        runner.close()
        assert runner.build(segmenter(), BuildOptions()).summary.plan_bytes


def test_a_line_that_falls_silent_is_given_up(ssh, monkeypatch):
    via, server = ssh
    with closing(TensorRT(via=via)) as runner:
        assert runner.environment()
        monkeypatch.setattr(connection, "SILENT_SECONDS", 3)
        monkeypatch.setattr(connection, "_CLOSING_SECONDS", 0.1)
        pythons = cut(server, signal.SIGSTOP)
        with pytest.raises(EngineFailure, match="nothing came") as caught:
            runner.build(segmenter(), BuildOptions())
    cut(server)
    assert caught.value.kind == "unavailable" and wait_until_gone(pythons) == []


def test_a_case_survives_its_line_being_cut(ssh, tmp_path):
    via, server = ssh
    wrong = Session(segmenter()).run({"x": np.ascontiguousarray(X[:, ::-1])})
    case = Case.of({"model": saved(segmenter(), tmp_path), "inputs": X, "observed": wrong, "via": via})
    with Investigation(case, tmp_path / "out") as lab:
        assert lab.build().engine.plan_bytes
        pythons = cut(server)
        result = lab.finish()
    assert (result.verdict, result.cause.id) == ("mismatch", "channel-order") and wait_until_gone(pythons) == []


def test_what_a_login_prints_is_skipped(wrapper):
    via = wrapper('echo Welcome; printf "\\377 no newline"; echo warning >&2; exec PYTHON "$@"')
    with closing(TensorRT(via=via)) as runner:
        assert runner.build(segmenter(), BuildOptions()).summary.plan_bytes


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ('exec PYTHON -I -S "$@"', "NumPy does not import there"),
        ('exec PYTHON "$@" </dev/null', "docker exec -i"),
        ("echo 'Permission denied (publickey).' >&2; exit 255", "Permission denied"),
        ('(while sleep 0.05; do echo tick || exit; done) & exec PYTHON "$@"', "Something else printed"),
        ('PYTHONPATH=$(dirname "$0") exec PYTHON "$@"', "libnvinfer.so.8"),
    ],
)
def test_a_command_that_gives_no_tensorrt_says_why(wrapper, tmp_path, script, words):
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvinfer.so.8: cannot open shared object file')")
    before = set(psutil.Process().children(recursive=True))
    result = trtlab.investigate(saved(segmenter(), tmp_path), X, via=wrapper(script))
    assert result.verdict == "incomplete" and words in result.summary
    assert wait_until_gone(set(psutil.Process().children(recursive=True)) - before) == []


def test_a_tensorrt_that_was_not_reached_is_noted_beside_recorded_outputs(wrapper, tmp_path):
    outputs, via = Session(segmenter()).run({"x": X}), wrapper("echo 'Permission denied' >&2; exit 255")
    result = trtlab.investigate(saved(segmenter(), tmp_path), X, observed=outputs, via=via)
    assert result.verdict == "match" and "Permission denied" in " ".join(result.caveats)


def test_a_missing_program_says_so():
    with closing(TensorRT(via="no-such-program python3")) as runner:
        assert "could not be started" in runner.lack


def test_a_worker_that_dies_is_replaced_and_the_line_stays():
    with closing(TensorRT(via=sys.executable)) as runner:
        assert runner.build(segmenter(), BuildOptions())
        family = psutil.Process(runner._connection._process.pid).children()
        family[0].suspend()
        threading.Timer(0.3, lambda: (family[0].send_signal(signal.SIGABRT), family[0].resume())).start()
        with pytest.raises(EngineFailure, match="died with SIGABRT"):
            runner.build(segmenter(), BuildOptions())
        assert runner.build(segmenter(), BuildOptions()).summary.plan_bytes


def test_opening_a_stored_result_runs_no_command(wrapper, tmp_path, main):
    via = wrapper(f'touch {tmp_path}/ran; exec PYTHON "$@"')
    trtlab.investigate(saved(segmenter(), tmp_path), X, via=via, out=tmp_path / "out", report=False)
    (tmp_path / "ran").unlink()
    assert trtlab.load(tmp_path / "out").case["via"] and main("render", "out").returncode == 0
    time.sleep(0.2)
    assert not (tmp_path / "ran").exists()
