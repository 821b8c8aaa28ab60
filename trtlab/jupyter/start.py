"""Starts an investigation from a notebook's parameters."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from trtlab.base.progress import say
from trtlab.case import Case, setting_name
from trtlab.errors import InputError
from trtlab.workflow.investigation import Investigation

_OWN_PARAMETERS = ("out", "stored")


def start(namespace: Mapping[str, Any], demo: str = "unet-faulty") -> Investigation:
    """`namespace` is the notebook's `globals()`. With no model in it, the case is the named demo."""
    names = [item.name for item in fields(Case)]
    values = {name: namespace.get(name) for name in names}
    # papermill only warns of a parameter that the notebook lacks, and a misspelt one would be ignored.
    for cell in namespace.get("In", ()):
        for injected in re.findall(r"^(\w+) = ", cell, re.MULTILINE) if cell.startswith("# Parameters") else ():
            if injected not in (*names, *_OWN_PARAMETERS):
                values[setting_name(injected)] = namespace[injected]
    out, stored = (None if namespace.get(name) is None else str(namespace[name]) for name in _OWN_PARAMETERS)
    if stored:
        return Investigation.reopen(stored)
    if values["model"] is not None:
        return Investigation(Case.of(values), out)
    if any(values[name] is not None for name in ("inputs", "observed", "engine", "weights")):
        raise InputError("No model was given for these inputs. Set the `model` parameter.")
    from trtlab.batch.demo import demo_jobs

    say(f"no model was given, so this is the demo {demo}")
    job = next(job for job in demo_jobs() if job.name == demo)
    return Investigation(Case.of({**job.values, **{k: v for k, v in values.items() if v is not None}}, job.base), out)
