"""Carries out each command, and turns what goes wrong into a message and an exit status."""

from __future__ import annotations

import argparse
import shlex
import signal
import sys
import traceback
from collections.abc import Sequence

from trtlab.base.files import check_exists
from trtlab.base.startup import speed_up
from trtlab.case import SETTINGS, Case
from trtlab.cli.flags import flag
from trtlab.cli.parser import parse
from trtlab.errors import InputError, Killed

BAD_INPUT = 2
DEFECT = 70
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line, or `arguments` in its place, and returns the exit status."""
    speed_up()
    for stream in (sys.stdout, sys.stderr):  # a console's code page may lack a character of a user's file name
        getattr(stream, "reconfigure", lambda errors: None)(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        return _COMMANDS[options.command](options)
    except InputError as error:
        print(f"trtlab: error: {error}", file=sys.stderr)
    except OSError as error:
        where = f" at {error.filename}" if error.filename else ""
        advice = "Check the free space and permissions."
        print(f"trtlab: error: {error.strerror or error}{where}. {advice}", file=sys.stderr)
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


def _run(options: argparse.Namespace) -> int:
    from trtlab.cli.run import run

    return run(_case(options), options.out, not options.no_report)


def _watch(options: argparse.Namespace) -> int:
    from trtlab.cli.watch import watch

    settings = {name: getattr(options, name) for name in SETTINGS}
    return watch(settings, options.program, options.calls, options.out, not options.no_report)


def _recorder(options: argparse.Namespace) -> int:
    from trtlab.cli.watch import copy_recorder

    return copy_recorder(options.folder)


def _kit(options: argparse.Namespace) -> int:
    from trtlab.repro.kit import write_kit

    write_kit(_case(options), options.out)
    print(f"{options.out} holds your model and inputs. On the device, run:")
    print(f"    python3 {shlex.quote(options.out.name)}")
    print("Bring kit-result.npz back, and run:")
    print(f"    trtlab run {shlex.join(_words_after_kit(options))} --observed kit-result.npz")
    return 0


def _words_after_kit(options: argparse.Namespace) -> list[str]:
    """Returns the given settings as a command's words, less those that the kit's result brings back."""
    from trtlab.feed.deployment import KIT_SETTINGS

    words = [options.model]
    left_out = (*KIT_SETTINGS, "model", "trtexec", "plugins")
    for name in SETTINGS:
        given = getattr(options, name)
        if name in left_out or given is None:
            continue
        for value in given if isinstance(given, list) else [given]:
            words += [flag(name)] if value is True else [flag(name), value]
    return words


def _case(options: argparse.Namespace) -> Case:
    return Case.of({name: getattr(options, name) for name in SETTINGS})


def _batch(options: argparse.Namespace) -> int:
    from trtlab.batch.run import run_batch

    return run_batch(
        options.cases,
        options.out,
        options.jobs,
        options.baseline,
        options.scheduler,
        not options.no_report,
        options.only_regressions,
    ).exit_status


def _render(options: argparse.Namespace) -> int:
    from trtlab.report.page import render_notebook
    from trtlab.workflow.execute import render_stored

    check_exists(options.source)
    render = render_stored if options.source.is_dir() else render_notebook
    print(render(options.source, options.out))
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


_COMMANDS = {
    "run": _run,
    "watch": _watch,
    "recorder": _recorder,
    "forecast": _run,
    "kit": _kit,
    "batch": _batch,
    "render": _render,
    "lab": _lab,
    "demo": _demo,
    "doctor": _doctor,
}
