"""`trtlab watch`, which records a program and then judges its calls, and `trtlab recorder`."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trtlab.base.parsers import sources
from trtlab.base.progress import say
from trtlab.case import Case
from trtlab.cli.run import run
from trtlab.errors import InputError
from trtlab.storage.lock import locked
from trtlab.storage.staging import claim
from trtlab.targets.watched import program, trtlab_record

CAPTURE = "trtlab.capture"


def watch(settings: Mapping[str, Any], command: Sequence[str], calls: int, out: Path, report: bool) -> int:
    """Runs a program with the recorder, judges its calls as `trtlab run` does, and returns the verdict's exit status.

    Args:
        settings: those of a case. Its `observed` files are the program's final results, and need not exist yet.
        command: the program and its arguments.
        calls: how many calls of each engine to record.
        out: the result folder, which also gets the capture.
        report: whether to write the page.
    """
    if not command:
        raise InputError("No program was given. Write it last, as in: trtlab watch model.onnx -- python infer.py")
    if calls < 1:
        raise InputError("--calls must be at least 1.")
    # What is wrong with the settings is said before the program takes its time.
    early = Case.of({**settings, "observed": None, "suspect": None})
    claim(out, early)
    results = settings.get("observed") or []
    files = [Path(str(source.value)) for source in sources(results)]
    written = {file: file.stat().st_mtime_ns for file in files if file.is_file()}

    capture = out / CAPTURE
    with locked(out):
        try:
            status = program.record(command, capture, calls)
        except FileExistsError:
            raise InputError(f"{capture} is a file of yours. Choose another --out.") from None
        say(f"the program ended with status {status}")
        for file, time in written.items():
            if file.is_file() and file.stat().st_mtime_ns == time:
                raise InputError(f"{file} is older than this run of the program. Name the file that it writes.")
        return run(Case.of({**settings, "observed": [str(capture), *results]}), out, report)


def copy_recorder(folder: Path) -> int:
    """Writes the files that record on a machine without trtlab, says how to use them, and returns 0."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in (program.RECORDER, program.HEADER):
        shutil.copyfile(file, folder / file.name)
    print(f"For a Python program, copy {folder / program.RECORDER.name} to the device, and run there:")
    print(f"    python3 {program.RECORDER.name} infer.py photo.jpg")
    print(f"In a C++ program, include {folder / program.HEADER.name}, and add this line after enqueueV3:")
    print("    TRTLAB_RECORD(*context, stream);")
    print(f"Either records the first {trtlab_record.DEFAULT_CALLS} calls. Bring {CAPTURE} back, and run:")
    print(f"    trtlab run MODEL --input photo.jpg --observed {CAPTURE}")
    return 0
