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
    """What the user's logs say of the run. Where there is none, every field has its default."""

    # What a log says about the build. None where there is no log, or `trtexec` is a command and not a log.
    command: Command | None = None
    environment: dict[str, str] = field(default_factory=dict)
    # Its outputs are those of inputs that nobody knows.
    is_random: bool = False
    # Whether it copied the outputs back to the host. None if the log does not tell.
    transfers: bool | None = None
    notes: tuple[Note, ...] = ()
    # Those among `observed` that only tell of the run, beside the files with its outputs.
    bare_logs: tuple[str, ...] = ()

    @classmethod
    def of(cls, case: Case) -> TrtexecRun:
        """Returns what the logs among `observed`, and one that is given as `trtexec`, say of the run."""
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
        if case.trtexec:
            return replace(found, command=_command(case.trtexec, given)) if given else found
        if not logs:
            return found
        try:
            return replace(found, command=_without_plugins(_command(*next(iter(logs.items())))))
        except InputError as error:
            return replace(found, notes=(Note("The command in your trtexec log was not taken up.", str(error)),))


def _without_plugins(command: Command) -> Command:
    """Returns the command without its plugins, since a file of outputs must run no code."""
    if "plugins" not in command.settings:
        return command
    settings = {name: value for name, value in command.settings.items() if name != "plugins"}
    return replace(command, settings=settings, ignored=(*command.ignored, "--plugins"))


def _log_in(given: str) -> TrtexecLog | None:
    if not is_file(given):
        return None
    text = read_text(Path(given))
    return read_log(text) if trtexec.is_log(text) else None


def _command(path: str, log: TrtexecLog) -> Command:
    """Returns the log's command, with the flags that only its account of the build shows."""
    if not log.has_command:
        return read_command(shlex.join(["trtexec", "--verbose", *log.flags])) if log.flags else Command()
    line = read_command_line(path)
    if not (missing := [flag for flag in log.flags if flag not in line.words]):
        return read_command(path)
    override = ["NVIDIA_TF32_OVERRIDE=0"] if line.overrides_tf32 else []
    whole = read_command(" ".join([*override, "trtexec", *(f'"{word}"' for word in line.words), *missing]))
    own = read_command(path)  # which knows the log's release, and looks for the cache beside the log
    wording = replace(whole.flags.wording, release=own.flags.wording.release)
    return replace(whole, cache=own.cache or whole.cache, flags=replace(whole.flags, wording=wording))
