import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from trtlab.batch.worker import Worker
from trtlab.runners.contract import EngineFailure


class Server:
    def pid(self):
        print("talking on stdout", flush=True)
        return os.getpid()

    def abort(self):
        os.abort()

    def sleep(self):
        time.sleep(600)


@pytest.fixture
def worker():
    worker = Worker("test_worker:Server", ())
    yield worker
    worker.stop()


def test_it_is_reused_and_what_it_prints_is_kept(worker):
    assert worker.call("pid", timeout=60) == worker.call("pid", timeout=60) != os.getpid()
    assert worker.log.strip() == "talking on stdout"


@pytest.mark.parametrize(("method", "kind"), [("abort", "crash"), ("sleep", "hang")])
def test_it_is_replaced_after_a_crash_or_a_hang(worker, method, kind):
    first = worker.call("pid", timeout=60)
    with pytest.raises(EngineFailure) as caught:
        worker.call(method, timeout=2)
    assert caught.value.kind == kind and not psutil.pid_exists(first) and worker.call("pid", timeout=60) != first


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_kill_from_outside_is_not_blamed_on_the_model(worker):
    threading.Timer(0.3, os.kill, (worker.call("pid", timeout=60), signal.SIGKILL)).start()
    with pytest.raises(EngineFailure) as caught:
        worker.call("sleep", timeout=60)
    assert caught.value.kind == "unavailable" and worker.call("pid", timeout=60)


def test_an_interrupt_ends_it(worker):
    pid = worker.call("pid", timeout=60)
    threading.Timer(0.3, signal.raise_signal, (signal.SIGINT,)).start()
    with pytest.raises(KeyboardInterrupt):
        worker.call("sleep", timeout=60)
    assert not psutil.pid_exists(pid)


def test_it_ends_when_its_parent_is_killed():
    code = (
        "from test_worker import *; w = Worker('test_worker:Server', ()); print(w.call('pid', "
        "timeout=60), flush=True); w.call('sleep', timeout=600)"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert wait_until_gone([child]) == []


def wait_until_gone(processes):
    """Returns those that still run after a while."""

    def runs(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(runs, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [process.cmdline() for process in processes if runs(process)]
