"""A factory and its forward may exit, hang and import. None of that may end in a pass or in another model's verdict."""

import gc
import importlib
import itertools
import os
import py_compile
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from planted import investigate

import trtlab
from trtlab import InputError
from trtlab.base.guard import guarded
from trtlab.base.imports import Imports
from trtlab.batch.summary import read_batch
from trtlab.export import exporter

X = np.ones((1, 4), np.float32)
MODEL = """import os, sys, time, torch
{top}
class Net(torch.nn.Module):
    def forward(self, x):
        {forward}
        if torch.onnx.is_in_onnx_export():
            {export}
        return x * 2
def build():
    {factory}
    return Net().eval()
"""
PLACES = {"top": "net.py:build", "factory": "net.py:build", "forward": "forward", "export": "export"}
C_EXIT = "import ctypes; (ctypes.cdll.msvcrt if os.name == 'nt' else ctypes.CDLL(None))._exit(0)"


def factory(folder, **lines):
    folder.mkdir(exist_ok=True)
    (folder / "net.py").write_text(MODEL.format(**dict.fromkeys(PLACES, "pass") | lines))
    return f"{folder / 'net.py'}:build"


def output_of(model):
    return investigate(model, X, exporter="legacy").tensors[0, "reference"]["output"][0, 0]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("line", ["sys.exit(0)", "os._exit(0)"])
def test_an_exit_is_bad_input(tmp_path, place, line):
    real = os._exit
    with pytest.raises(InputError, match=f"{PLACES[place]} exits the program"):
        output_of(factory(tmp_path, **{place: line}))
    assert os._exit is real


def test_an_exit_on_an_input_that_trtlab_made_up_is_no_pass(tmp_path):
    model = factory(tmp_path, forward="if not x.eq(1).all(): sys.exit(0)")
    with pytest.raises(InputError, match="forward exits the program"):
        output_of(model)


@pytest.mark.parametrize("place", ["factory", "forward", "export"])
def test_a_hang_ends_at_the_timeout(tmp_path, place, monkeypatch):
    monkeypatch.setattr(exporter, "_LEAST_SECONDS", 0)
    model = factory(tmp_path, **{place: "[time.sleep(0.05) for _ in range(2000)]"})
    with pytest.raises(InputError, match=f"{PLACES[place]} did not finish within 0.7 s"):
        investigate(model, X, exporter="legacy", timeout=0.7)


def test_code_that_catches_the_interruption_is_late_all_the_same_also_on_another_thread():
    def stubborn():
        with guarded("It", 0.1):
            try:
                while True:
                    time.sleep(0.01)
            except BaseException:
                return "a fallback"

    with ThreadPoolExecutor() as pool:
        for attempt in (stubborn, pool.submit(stubborn).result):
            with pytest.raises(InputError, match="did not finish"):
                attempt()


def test_a_script_sees_none_of_our_flags_and_cannot_move_the_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["trtlab", "run", "--fix"])
    model = factory(tmp_path / "code", top="import argparse; argparse.ArgumentParser().parse_args(); os.chdir('code')")
    investigate(model, X, out="out", exporter="legacy")
    assert trtlab.load(tmp_path / "out").verdict == "match" and sys.argv[-1] == "--fix"


@pytest.mark.parametrize("flags", [[], ["--no-report"]])
def test_a_process_that_dies_with_status_0_is_no_pass(main, tmp_path, flags):
    investigate(factory(tmp_path), X, out=tmp_path / "out", exporter="legacy")
    done = main("run", factory(tmp_path, factory=C_EXIT), "--out", "out", *flags)
    assert done.returncode == 2 and "net.py:build ended the Python process" in done.stderr and not done.stdout
    assert flags or "ended the Python process" in (tmp_path / "out/failed.html").read_text(encoding="utf-8")


def test_a_batch_ends_a_hang_that_no_interruption_can(main, tmp_path):
    factory(tmp_path, factory="import itertools; sum(itertools.repeat(0))")
    (tmp_path / "cases.yaml").write_text("cases: [{name: stuck, model: 'net.py:build', timeout: 0.1}]")
    assert main("batch", "cases.yaml", "--out", "out", "--no-report").returncode == 2
    assert "did not finish within 0.1 s" in read_batch(tmp_path / "out").rows[0].summary


@pytest.mark.parametrize("place", ["top", "forward"])
@pytest.mark.parametrize("module", ["gains", "parts.gains"])
def test_neighbours_are_read_afresh(tmp_path, place, module):
    def with_gain(folder, gain):
        lines = {"forward": "x = x * GAIN"}
        lines[place] = f"from {module} import GAIN; {lines.get(place, 'pass')}"
        model, path = factory(folder, **lines), folder / f"{module.replace('.', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"GAIN = {gain}")
        os.utime(path, (1e9, 1e9))  # so the first one's bytecode passes for that of the next
        return model, path

    search_path, (model, path) = list(sys.path), with_gain(tmp_path / "a", 1)
    py_compile.compile(path)
    assert output_of(model) == 2
    assert output_of(with_gain(tmp_path / "a", 2)[0]) == 4
    assert output_of(with_gain(tmp_path / "b", 3)[0]) == 6
    assert output_of(model) == 4 and module not in sys.modules and sys.path == search_path


def test_the_users_own_import_of_that_name_is_neither_used_nor_harmed(tmp_path, monkeypatch):
    (tmp_path / "own_gains.py").write_text("GAIN = 5")
    monkeypatch.syspath_prepend(tmp_path)
    own = importlib.import_module("own_gains")
    model = factory(tmp_path / "other", top="from own_gains import GAIN", forward="x = x * GAIN")
    (tmp_path / "other/own_gains.py").write_text("GAIN = 7")
    assert output_of(model) == 14 and sys.modules.pop("own_gains") is own and own.GAIN == 5


def test_another_thread_may_import_while_the_users_code_runs(tmp_path, monkeypatch):
    elsewhere = types.ModuleType("elsewhere")
    elsewhere.__file__ = str(tmp_path / "other" / "elsewhere.py")
    monkeypatch.setitem(sys.modules, "elsewhere", elsewhere)
    names = (f"json.late{number}" for number in itertools.count())

    # Collecting garbage runs Python code, at which point any other thread may get its turn.
    def import_something(phase, info):
        sys.modules[next(names)] = elsewhere

    imports, threshold = Imports(tmp_path), gc.get_threshold()
    gc.callbacks.append(import_something)
    gc.set_threshold(50)
    try:
        with imports.active():
            assert "elsewhere" not in sys.modules
    finally:
        gc.callbacks.remove(import_something)
        gc.set_threshold(*threshold)
        for name in [name for name in sys.modules.copy() if name.startswith("json.late")]:
            del sys.modules[name]
    assert sys.modules["elsewhere"] is elsewhere
