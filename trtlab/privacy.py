"""Keeps the user's home, name and, on request, data out of what is handed over."""

from __future__ import annotations

import contextlib
import getpass
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtlab.result import Culprit, EngineSummary, Link, Result

_HOME = re.compile(r"(?i)(?:/home/|/Users/|[A-Z]:\\{1,2}Users\\{1,2})[^/\\\s'\"<]+")
_SHAREABLE_SETTINGS = (
    "precision",
    "tf32",
    "workspace",
    "optimization_level",
    "opset",
    "exporter",
    "atol",
    "rtol",
    "private",
)


def scrub(text: str) -> str:
    """Folders of this machine become `.`, `~` or `TMP`, and the user's name in any other path becomes USER."""
    places = {str(Path.cwd()): ".", tempfile.gettempdir(): "TMP", str(Path.home()): "~"}
    for place in sorted(places, key=len, reverse=True):
        if len(place) > 3:
            text = re.sub(rf"(?<![\w.<]){re.escape(place)}(?![\w-])", places[place], text)
    with contextlib.suppress(OSError, KeyError):
        text = re.sub(rf"(?<=[/\\]){re.escape(getpass.getuser())}(?=[/\\])", "USER", text)
    return _HOME.sub("~", text)


def scrubbed(value: Any) -> Any:
    """`scrub` on all the text in plain data."""
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item) for item in value]
    return scrub(value) if isinstance(value, str) else value


def shareable(result: Result, always: bool = False) -> Result:
    """The result as it is, or for a private case one without tensors, names, source lines or the graph's make-up."""
    if not (always or result.case.get("private")):
        return result
    fix = result.fix and replace(result.fix, fp32_nodes=[], pytorch=None)
    engine = result.engine and EngineSummary(seconds=result.engine.seconds)
    return replace(
        result,
        name="Private model",
        culprits=[_plain_culprit(culprit) for culprit in result.culprits],
        further=[replace(item, culprits=[_plain_culprit(c) for c in item.culprits]) for item in result.further],
        hazards=[],
        fix=fix,
        links=[_plain_link(link) for link in result.links],
        samples=[f"sample {index}" for index in range(len(result.samples))],
        model=None,
        engine=engine,
        node_errors=[],
        shape_trials=[],
        quantization=result.quantization and replace(result.quantization, pairs={}),
        summary=result.summary.partition(" Without a GPU")[0],
        caveats=[caveat.partition(" It said:")[0] for caveat in result.caveats],
        case={key: value for key, value in result.case.items() if key in _SHAREABLE_SETTINGS},
        tensors={},
    )


def _plain_culprit(culprit: Culprit) -> Culprit:
    return replace(culprit, node=culprit.op, module=None, source=None, layer=None, before=[], after=[])


def _plain_link(link: Link) -> Link:
    return replace(
        link,
        note=None,
        comparisons=[replace(item, output=f"output {index}") for index, item in enumerate(link.comparisons)],
        effects=[
            replace(item, output=f"output {index}", classes=[], blobs=[]) for index, item in enumerate(link.effects)
        ],
    )
