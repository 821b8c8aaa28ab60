"""The `trtlab` command."""

from __future__ import annotations

import argparse
import difflib
import shlex
import signal
import sys
import traceback
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from trtlab.base import parsers
from trtlab.base.files import check_exists
from trtlab.case import SINGULAR, Case
from trtlab.errors import InputError, Killed

BAD_INPUT, DEFECT, INTERRUPTED = 2, 70, 130
_POSITIONAL = ("command", "model", "cases", "source", "folder")
_EPILOG = "exit status: 0 match or rounding, 1 mismatch or failure, 2 bad usage or input, 3 incomplete"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("argument --trtexec"):
            raise InputError('--trtexec needs an equals sign before flags, as in --trtexec="--fp16 --noTF32".')
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    for stream in (sys.stdout, sys.stderr):  # a console's code page may lack a character of a user's file name
        getattr(stream, "reconfigure", lambda errors: None)(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options, unknown = _parser().parse_known_args(arguments)
        if unknown:
            raise InputError(f"unrecognized arguments: {' '.join(unknown)}. {_nearest_flag(unknown[0], options)}")
        return int(options.command(options))
    except InputError as error:
        print(f"trtlab: error: {error}", file=sys.stderr)
    except OSError as error:
        where = f" at {error.filename}" if error.filename else ""
        print(
            f"trtlab: error: {error.strerror or error}{where}. Check the free space and permissions.", file=sys.stderr
        )
    except KeyboardInterrupt:
        print("trtlab: interrupted", file=sys.stderr)
        return INTERRUPTED
    except Killed as death:
        print(f"trtlab: {death} There is no verdict on your model.", file=sys.stderr)
        return DEFECT
    except Exception:  # Python's own status, 1, would read as a verdict
        traceback.print_exc()
        print("trtlab: this is a defect in trtlab, and no verdict on your model.", file=sys.stderr)
        return DEFECT
    return BAD_INPUT


def _nearest_flag(given: str, options: argparse.Namespace) -> str:
    """People bring trtexec's spellings along."""
    name, command = given.partition("=")[0].lstrip("-").lower(), options.command.__name__[1:]
    if command in ("run", "kit") and name in ("fp16", "bf16"):
        return f"Did you mean --precision {name}? For trtexec's own flag, write --trtexec=--{name}."
    flags = [SINGULAR.get(key, key).replace("_", "-") for key in vars(options) if key not in _POSITIONAL]
    close = difflib.get_close_matches(name, flags, 1) if given.startswith("-") else []
    return f"Did you mean --{close[0]}?" if close else f"See `trtlab {command} --help`."


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="trtlab", description="Finds out why a model is right in PyTorch and wrong in TensorRT.", epilog=_EPILOG
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, about: str) -> argparse.ArgumentParser:
        child = commands.add_parser(function.__name__[1:], help=about, description=about, allow_abbrev=False)
        child.set_defaults(command=function)
        return child

    run = command(_run, "judge one model, and write a report")
    run.epilog = _EPILOG
    _add_case_flags(run)
    run.add_argument("--out", type=Path, default=Path("trtlab-out"), metavar="DIR", help="default: trtlab-out")
    run.add_argument("--no-report", action="store_true", help="write no page and start no kernel")

    kit = command(_kit, "pack a case into one zip, for a device that trtlab cannot reach")
    _add_case_flags(kit)
    kit.add_argument("--out", type=Path, default=Path("kit.zip"), metavar="FILE", help="default: kit.zip")

    batch = command(_batch, "run the cases of a YAML file, and write an index")
    batch.add_argument("cases", type=Path, metavar="CASES.yaml")
    batch.add_argument("--out", type=Path, required=True, metavar="DIR")
    batch.add_argument("--jobs", type=int, help="cases at a time; default: one for each GPU, or half the cores")
    batch.add_argument("--baseline", type=Path, metavar="DIR", help="an earlier batch to compare with")
    batch.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which shares the storage")
    batch.add_argument("--no-report", action="store_true", help="write no page for each case and start no kernel")

    render = command(_render, "turn an executed notebook, or a result folder, into the page")
    render.add_argument("source", type=Path, metavar="NOTEBOOK|DIR")
    render.add_argument("--out", type=Path, metavar="FILE", help="default: beside the notebook")

    lab = command(_lab, "copy the notebooks and demo data into a folder, and open JupyterLab")
    lab.add_argument("folder", type=Path, nargs="?", default=Path("trtlab-work"), help="default: trtlab-work")
    lab.add_argument("--no-start", action="store_true", help="only copy")
    lab.add_argument(
        "--jupyter-arg", action="append", default=[], metavar="ARG", help="as in --jupyter-arg=--port=9000"
    )

    demo = command(_demo, "write the example reports")
    demo.add_argument("--out", type=Path, default=Path("reports/demo"), metavar="DIR", help="default: reports/demo")
    demo.add_argument("--jobs", type=int, help="cases at a time")

    doctor = command(_doctor, "show versions, the GPU and what can run")
    doctor.add_argument("--check", action="store_true", help="also build and run engines that test this installation")
    doctor.add_argument("--via", metavar="COMMAND", help="look at the TensorRT of the Python that this starts")
    return parser


def _add_case_flags(parser: argparse.ArgumentParser) -> None:
    for item in fields(Case):
        about, flag = item.metadata["about"], _flag(item.name)
        if item.name == "model":
            parser.add_argument("model", metavar="MODEL", help=about)
        elif item.metadata["parse"] is parsers.boolean:
            on_by_default = getattr(Case(), item.name)
            action = argparse.BooleanOptionalAction if on_by_default else "store_true"
            parser.add_argument(flag, dest=item.name, action=action, default=None, help=about)
        else:
            parser.add_argument(
                flag, dest=item.name, action="append" if item.metadata["many"] else "store", metavar="X", help=about
            )


def _run(options: argparse.Namespace) -> int:
    from trtlab.cli.run import run

    return run(_case(options), options.out, not options.no_report)


def _kit(options: argparse.Namespace) -> int:
    from trtlab.repro.kit import write_kit

    write_kit(_case(options), options.out)
    print(f"{options.out} holds your model and inputs. On the device, run:")
    print(f"    python3 {shlex.quote(options.out.name)}")
    print("Bring kit-result.npz back, and run:")
    print(f"    trtlab run {shlex.join(_words_after_kit(options))} --observed kit-result.npz")
    return 0


def _words_after_kit(options: argparse.Namespace) -> list[str]:
    """The settings that were given, but for those that the kit's result brings back."""
    from trtlab.feed.deployment import KIT_SETTINGS

    words = [options.model]
    for name in [item.name for item in fields(Case) if item.name not in (*KIT_SETTINGS, "model", "trtexec", "plugins")]:
        value = getattr(options, name)
        for item in [] if value is None else value if isinstance(value, list) else [value]:
            words += [_flag(name)] if item is True else [_flag(name), item]
    return words


def _flag(name: str) -> str:
    return "--" + SINGULAR.get(name, name).replace("_", "-")


def _case(options: argparse.Namespace) -> Case:
    return Case.of({item.name: getattr(options, item.name) for item in fields(Case)})


def _batch(options: argparse.Namespace) -> int:
    from trtlab.batch.run import run_batch

    return run_batch(
        options.cases, options.out, options.jobs, options.baseline, options.scheduler, not options.no_report
    ).exit_status


def _render(options: argparse.Namespace) -> int:
    from trtlab.report.page import render_notebook
    from trtlab.workflow.execute import report_stored

    check_exists(options.source)
    notebook = report_stored(options.source) if options.source.is_dir() else options.source
    is_written = options.source.is_dir() and not options.out
    print(notebook.with_suffix(".html") if is_written else render_notebook(notebook, options.out))
    return 0


def _lab(options: argparse.Namespace) -> int:
    from trtlab.jupyter.lab import open_lab

    return open_lab(options.folder, not options.no_start, options.jupyter_arg)


def _demo(options: argparse.Namespace) -> int:
    from trtlab.batch.demo import run_demo

    return run_demo(options.out, options.jobs)


def _doctor(options: argparse.Namespace) -> int:
    from trtlab.cli.doctor import doctor

    return doctor(options.check, options.via)
