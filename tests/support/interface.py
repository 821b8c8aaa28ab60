"""Lists the names, signatures and flags that programs may rely on. `python interface.py` prints them as JSON."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re

import trtlab
from trtlab.cli import main

COMMANDS = ("run", "batch", "render", "lab", "demo", "doctor")
SECTIONS = ("verdict", "export", "engine", "chain", "shapes", "overlay", "diagnosis", "cure", "ticket")


def parameters(function):
    return " ".join(
        name if item.default is item.empty else f"{name}="
        for name, item in inspect.signature(function).parameters.items()
    )


def describe(name, value):
    if inspect.isfunction(value) or dataclasses.is_dataclass(value) or name.endswith("Investigation"):
        yield name, parameters(value)
    else:
        yield name, ""
    for member, item in inspect.getmembers(value) if inspect.isclass(value) else ():
        if not member.startswith("_") and not hasattr(Exception, member):
            yield f"{name}.{member}", parameters(item) if inspect.isroutine(item) else ""


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return re.findall(r"(?<![\w=-])--[a-z][\w-]*\w", text.getvalue())


def interface():
    named = {f"trtlab.{name}": getattr(trtlab, name) for name in trtlab.__all__ if name not in ("Case", "Result")}
    named |= {f"trtlab.show.{name}": getattr(trtlab.show, name) for name in SECTIONS}
    for module in map(importlib.import_module, ("trtlab.case", "trtlab.result", "trtlab.errors")):
        for name, value in vars(module).items():
            if not name.startswith("_") and (name.isupper() or getattr(value, "__module__", "") == module.__name__):
                named[f"{module.__name__}.{name}"] = value
    found = dict(entry for name, value in named.items() for entry in describe(name, value))
    return found | {f"trtlab {command} {flag}": "" for command in COMMANDS for flag in flags(command)}


if __name__ == "__main__":
    print(json.dumps(interface(), indent=0))
