import functools
import os
import shutil
import signal
import subprocess
import sys
from contextlib import chdir, closing

import pytest
from hypothesis import HealthCheck, settings

import trtlab.cli
from trtlab.base.startup import speed_up
from trtlab.targets.tensorrt import TensorRT

os.environ |= {"TRTLAB_DEBUG": "1", "TRTLAB_CACHE": "off"}
speed_up()
# A background job starts with Ctrl-C ignored, and would pass that on to the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@functools.cache
def has_gpu():
    with closing(TensorRT()) as runner:
        return runner.can_run


def pytest_collection_modifyitems(items):
    """Starts with the longest tests, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs TensorRT and an NVIDIA GPU")


@pytest.fixture
def without_gpu(monkeypatch):
    """For tests whose expected verdict is that of a machine with no GPU."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def main(tmp_path, capfd):
    """Runs a trtlab command in this process, in `tmp_path`. It spares seconds of imports, so prefer it to `cli`."""

    def run(*arguments):
        capfd.readouterr()
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            with chdir(tmp_path):
                status = trtlab.cli.main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return run


@pytest.fixture
def cli(tmp_path):
    """Runs a trtlab command as a process of its own, for tests of its exit, its signals or its locks."""

    def run(*arguments):
        command = [sys.executable, "-m", "trtlab", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)

    return run


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with closing(browser.new_page(viewport={"width": 1400, "height": 1600})) as page:
        yield page
