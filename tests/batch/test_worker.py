import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
from processes import wait_until_gone

from trtlab.batch.worker import call_in_worker
from trtlab.errors import InputError, Killed


def talk():
    print("talking on stdout", flush=True)
    return os.getpid()


def fail(error):
    raise error


def kill_itself():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    print(os.getpid(), flush=True)
    time.sleep(600)


def test_it_answers_from_another_process_whatever_that_prints(capfd):
    pid = call_in_worker(talk, {})
    assert pid != os.getpid() and not psutil.pid_exists(pid) and capfd.readouterr() == ("", "talking on stdout\n")


def test_the_users_error_comes_back_as_it_is_and_a_defect_is_called_one():
    with pytest.raises(InputError, match="^Mend it.$"):
        call_in_worker(partial(fail, InputError("Mend it.")), {})
    with pytest.raises(Killed, match="defect in trtlab. KeyError"):
        call_in_worker(partial(fail, KeyError("x")), {})


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(("function", "words"), [(os.abort, "died with SIGABRT"), (kill_itself, "from outside")])
def test_its_death_is_explained(function, words):
    with pytest.raises(Killed, match=words):
        call_in_worker(function, {})


def test_an_interrupt_ends_it():
    before = psutil.Process().children()
    threading.Timer(0.5, signal.raise_signal, (signal.SIGINT,)).start()
    with pytest.raises(KeyboardInterrupt):
        call_in_worker(hang, {})
    assert set(psutil.Process().children()) <= set(before)


def test_it_ends_when_its_parent_is_killed():
    code = "import sys; sys.path.append('../support'); from test_worker import *; call_in_worker(hang, {})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent, stderr=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stderr.readline()))
        parent.kill()
    assert wait_until_gone([child]) == []
