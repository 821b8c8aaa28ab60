"""The run of trtexec that the user's outputs come from, as far as its log tells."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtlab.base.files import is_file
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.formats import prepared, trtexec
from trtlab.formats.command_line import read_command_line
from trtlab.formats.text import read_text
from trtlab.formats.trtexec_flags import Command, read_command
from trtlab.formats.trtexec_log import TrtexecLog, read_log
from trtlab.result import Note

_LOG_SUFFIXES = (".log", ".txt", ".out")
RANDOM_INPUTS = Note(
    "The log says that trtexec ran on random inputs, so its outputs say nothing about yours. Run it again with "
    f"--loadInputs: {prepared.FOLDER}/{prepared.COMMANDS} in the result folder has the command and the files."
)


@dataclass(frozen=True)
class TrtexecRun:
    """With no log, it knows nothing."""

    # What the log of the outputs says about the build. None where the case has a command of its own.
    command: Command | None = None
    environment: dict[str, str] = field(default_factory=dict)
    # Its outputs are those of inputs that nobody knows.
    is_random: bool = False
    # As in TrtexecLog.
    transfers: bool | None = None
    notes: tuple[Note, ...] = ()
    # Those among `observed` that only tell of the run, beside the files with its outputs.
    bare_logs: tuple[str, ...] = ()

    @classmethod
    def of(cls, case: Case) -> TrtexecRun:
        """From the logs among `observed`, and one that is given as `trtexec`."""
        if not case.observed:
            return cls()
        paths = [source.value for source in case.observed if isinstance(source.value, str)]
        logs = {path: log for path in paths if path.lower().endswith(_LOG_SUFFIXES) and (log := _log_in(path))}
        given = _log_in(case.trtexec) if case.trtexec else None
        # The log of a mere build reports random inputs too, since trtexec times what it has built.
        runs = [log for log in logs.values() if log.writes_outputs or log.prints_outputs]
        runs = runs or ([given] if given and given.writes_outputs else [])
        bare = tuple(path for path, log in logs.items() if not log.prints_outputs)
        inputs = [Path(source.value) for source in case.inputs if isinstance(source.value, str)]
        were_dumped = any(trtexec.holds_raw_dumps(path, "input") for path in inputs)
        known = [*filter(None, [given]), *logs.values()]
        found = cls(
            environment={name: value for log in known for name, value in log.environment.items()},
            is_random=any(log.has_random_inputs for log in runs) and not were_dumped,
            transfers=runs[0].transfers if runs else None,
            bare_logs=bare if len(bare) < len(case.observed) else (),
        )
        source, log = (case.trtexec, given) if case.trtexec else next(iter(logs.items()), (None, None))
        if not source or not log:
            return found
        try:
            command = _command(source, log)
        except InputError as error:
            if case.trtexec:
                raise
            return replace(found, notes=(Note("The command in your trtexec log was not taken up.", str(error)),))
        if not case.trtexec and "plugins" in command.settings:  # a file of outputs must run no code
            settings = {name: value for name, value in command.settings.items() if name != "plugins"}
            command = replace(command, settings=settings, ignored=(*command.ignored, "--plugins"))
        return replace(found, command=command)


def _log_in(given: str) -> TrtexecLog | None:
    if not is_file(given):
        return None
    text = read_text(Path(given))
    return read_log(text) if trtexec.is_log(text) else None


def _command(path: str, log: TrtexecLog) -> Command:
    if not log.has_command:
        return read_command(shlex.join(["trtexec", "--verbose", *log.flags])) if log.flags else Command()
    line = read_command_line(path)
    if not (missing := [flag for flag in log.flags if flag not in line.words]):
        return read_command(path)
    override = ["NVIDIA_TF32_OVERRIDE=0"] if line.overrides_tf32 else []
    whole = read_command(" ".join([*override, "trtexec", *(f'"{word}"' for word in line.words), *missing]))
    return replace(whole, cache=read_command(path).cache or whole.cache)  # which is looked for beside the log
