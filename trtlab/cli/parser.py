"""The commands and their flags, and what is said of a command line that does not fit them."""

from __future__ import annotations

import argparse
import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from trtlab.cli.flags import add_case_flags, flag
from trtlab.errors import InputError
from trtlab.targets.watched.trtlab_record import DEFAULT_CALLS

_POSITIONAL = ("command", "model", "cases", "source", "folder")
_EXIT_STATUS = "exit status: 0 match or rounding, 1 mismatch or failure, 2 bad usage or input, 3 incomplete"
# Their values are another program's flags.
_PASS_FLAGS_ON = ("--trtexec", "--jupyter-arg")
_NEGATIVE_NUMBER = re.compile(r"-\.?\d")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Returns the options of a command line, with the command's name as `command`. Raises InputError."""
    program: Sequence[str] = []
    if words and words[0] == "watch" and "--" in words:
        end = words.index("--")
        words, program = words[:end], words[end + 1 :]
    options, unknown = _parser().parse_known_args(_with_values_joined(words))
    if unknown:
        raise InputError(f"unrecognized arguments: {' '.join(unknown)}. {_advice(unknown[0], options)}")
    options.program = program
    return options


def _with_values_joined(words: Sequence[str]) -> list[str]:
    """Joins each value that begins with a dash to its flag by "=", or argparse would take it for a flag."""
    joined: list[str] = []
    for word in words:
        before = joined[-1] if joined else ""
        if before in _PASS_FLAGS_ON or (re.fullmatch(r"--[\w-]+", before) and _NEGATIVE_NUMBER.match(word)):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _advice(given: str, options: argparse.Namespace) -> str:
    """Returns advice for a word that the command does not take, which is often one of trtexec's flags."""
    name = given.partition("=")[0].lstrip("-").lower()
    if getattr(options, "trtexec", None) and given.startswith("-"):
        return 'If that is for trtexec, put all of its flags in one pair of quotes: --trtexec "--fp16 --noTF32".'
    if options.command == "watch" and not given.startswith("-"):
        return "Put -- before the program, as in: trtlab watch model.onnx -- python infer.py"
    if "precision" in options and name in ("fp16", "bf16", "int8"):
        return f"Did you mean --precision {name}? For trtexec's own flag, write --trtexec=--{name}."
    known = [flag(key).removeprefix("--") for key in vars(options) if key not in _POSITIONAL]
    close = difflib.get_close_matches(name, known, 1) if given.startswith("-") else []
    return f"Did you mean --{close[0]}?" if close else f"See `trtlab {options.command} --help`."


def _add_output_flags(written: argparse._ArgumentGroup) -> None:
    written.add_argument("--out", type=Path, default=Path("trtlab-out"), metavar="DIR", help="default: trtlab-out")
    written.add_argument("--no-report", action="store_true", help="write no page and start no kernel")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="trtlab",
        description="Finds out why a model is right in PyTorch and wrong in TensorRT.",
        epilog=_EXIT_STATUS,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        child = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        child.set_defaults(command=name)
        return child

    run = command("run", "judge one model, and write a report")
    run.epilog = _EXIT_STATUS
    _add_output_flags(add_case_flags(run))

    forecast = command("forecast", "say whether a precision will hold, with no GPU and no TensorRT")
    forecast.epilog = _EXIT_STATUS
    _add_output_flags(add_case_flags(forecast))
    forecast.usage = "%(prog)s MODEL --precision FORMAT [--input PATH] [more flags]"
    forecast.set_defaults(forecast=True)

    watch = command("watch", "run your program unedited, and judge the calls that it makes")
    watch.epilog = f"--observed names the final results that the program writes. {_EXIT_STATUS}"
    _add_output_flags(add_case_flags(watch))
    watch.usage = "%(prog)s MODEL [--input PATH] [more flags] -- PROGRAM [its arguments]"
    calls = watch.add_argument_group("what is recorded")
    calls.add_argument(
        "--calls", type=int, default=DEFAULT_CALLS, metavar="N", help="of each engine; default: %(default)s"
    )

    recorder = command("recorder", "write the files that record a program in C++, or on a device without trtlab")
    recorder.add_argument("folder", type=Path, nargs="?", default=Path(), help="default: the current folder")

    kit = command("kit", "pack a case into one zip, for a device that trtlab cannot reach")
    written = add_case_flags(kit)
    written.add_argument("--out", type=Path, default=Path("kit.zip"), metavar="FILE", help="default: kit.zip")

    batch = command("batch", "run the cases of a YAML file, and write an index")
    batch.add_argument("cases", type=Path, metavar="CASES.yaml")
    batch.add_argument("--out", type=Path, required=True, metavar="DIR")
    batch.add_argument("--jobs", type=int, help="cases at a time; default: one for each GPU, or half the cores")
    batch.add_argument("--baseline", type=Path, metavar="DIR", help="an earlier batch to compare with")
    batch.add_argument("--only-regressions", action="store_true", help="excuse what was as bad in the baseline")
    batch.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which shares the storage")
    batch.add_argument("--no-report", action="store_true", help="write no page for each case and start no kernel")

    render = command("render", "turn an executed notebook, or a result folder, into the page")
    render.add_argument("source", type=Path, metavar="NOTEBOOK|DIR")
    render.add_argument("--out", type=Path, metavar="FILE", help="default: beside the notebook")

    lab = command("lab", "copy the notebooks and demo data into a folder, and open JupyterLab")
    lab.add_argument("folder", type=Path, nargs="?", default=Path("trtlab-work"), help="default: trtlab-work")
    lab.add_argument("--no-start", action="store_true", help="only copy")
    lab.add_argument(
        "--jupyter-arg", action="append", default=[], metavar="ARG", help="a flag for JupyterLab, such as --port=9000"
    )

    demo = command("demo", "write the example reports")
    demo.add_argument("--out", type=Path, default=Path("reports/demo"), metavar="DIR", help="default: reports/demo")
    demo.add_argument("--jobs", type=int, help="cases at a time")

    doctor = command("doctor", "show versions, the GPU and what can run")
    doctor.add_argument("--check", action="store_true", help="also build and run engines that test this installation")
    doctor.add_argument("--via", metavar="COMMAND", help="look at the TensorRT of the Python that this starts")
    return parser
