"""A real JupyterLab server for the browser tests."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress


@contextmanager
def serving(folder, command, prefix=""):
    """Runs `python -m command` in `folder`, with `prefix` before each of Jupyter's flags. Yields its address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--IdentityProvider.token=test"]
    flags += ["--LabApp.expose_app_in_browser=True", "--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    flags += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    words = [sys.executable, "-m", *command, *(prefix + flag for flag in flags)]
    server = subprocess.Popen(words, cwd=folder, env={**os.environ, "JUPYTER_CONFIG_DIR": str(folder / "config")})
    try:
        for _ in range(600):
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/api"):
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/lab/tree"
    finally:
        server.terminate()
        server.wait(60)
