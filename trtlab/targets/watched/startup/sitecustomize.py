"""Starts the recorder in every Python of a watched program, which has this folder on its PYTHONPATH."""

import importlib.util
import sys
from pathlib import Path


def _start() -> None:
    folder = Path(__file__).parent
    spec = importlib.util.spec_from_file_location("trtlab_record", str(folder.parent / "trtlab_record.py"))
    assert spec and spec.loader
    recorder = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(recorder)
    recorder.install()

    # This file hides the installation's own sitecustomize, which still has to run.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != folder]
    this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = this


_start()
