"""ticket.md: the bug report, in the form that its addressee asks for."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass

import jinja2

from trtlab.base.scrub import scrub
from trtlab.report.origin import TENSORRT, Origin, origin_of
from trtlab.report.privacy import anonymous, shareable
from trtlab.result import Culprit, Result

_SYMPTOMS = {
    "fusion": "wrong result when fused",
    "range": "values out of range",
    "precision": "too few digits",
    "dynamic-shape": "wrong result with dynamic shapes",
    "nondeterminism": "results vary from run to run",
    "crash": "crash",
    "hang": "hang",
    "unsupported": "model refused",
}
_OPERATORS_IN_TITLE = 4
_NO_REPRODUCER = "There is no reproducer"
_RECORDED = (
    f"{_NO_REPRODUCER}: the outputs were recorded elsewhere, "
    "and a smaller model has to be tried on the TensorRT that gave them."
)
_FROM_A_KIT = f"{_NO_REPRODUCER}: the outputs came back from a kit, and a smaller model has to be tried on that device."
# A note that says why one of the later steps did not finish.
_CUT_SHORT = re.compile(r"\b[Tt]he (diagnosis|reproducer|steps) ")


@dataclass(frozen=True)
class Ticket:
    """A bug report. It goes out with the anonymous reproducer, so it never holds the user's names."""

    origin: Origin
    # In Markdown.
    text: str
    # Why there is no reproducer, if there is none.
    lack: str | None
    # Whether a run on the device that gave the outputs could make one.
    needs_device: bool


def ticket_of(result: Result) -> Ticket | None:
    """Returns the ticket for a mismatch or a failure, and None for any other verdict."""
    if result.verdict not in ("mismatch", "failure"):
        return None
    shown, origin = anonymous(shareable(result)), origin_of(result)
    lack = None if shown.reproducer else _why_no_reproducer(shown, origin)
    text = _template().render(
        result=shown,
        title=_title(shown, origin),
        for_nvidia=origin is TENSORRT,
        lack=lack,
        nodes=Counter(map(_node_line, shown.culprits)),
        patterns=_patterns(shown),
        is_recorded=_is_recorded(shown),
    )
    return Ticket(origin, scrub(text).strip(), lack, needs_device=lack in (_RECORDED, _FROM_A_KIT))


def ticket_text(result: Result) -> str:
    """Returns the ticket's Markdown, or an empty string for a result that is no fault."""
    return ticket.text if (ticket := ticket_of(result)) else ""


def _is_recorded(result: Result) -> bool:
    return result.decisive is not None and result.decisive.stage == "caller"


def _title(result: Result, origin: Origin) -> str:
    cause, environment = result.cause.id if result.cause else "unknown", result.environment
    symptom = _SYMPTOMS.get(cause, "wrong result" if result.verdict == "mismatch" else "failure")
    place = origin.place
    if origin is TENSORRT:
        place = environment.get("TensorRT", place) + (f" on {environment['GPU']}" if "GPU" in environment else "")
    elif cause not in (*_SYMPTOMS, "unknown", "operator") and cause not in place:
        place += f" ({cause})"
    title = f"{symptom} {'in' if origin.tracker else 'from'} {place}"
    operators = _first_faults_operators(result)
    return f"{operators}: {title}" if operators else title[0].upper() + title[1:]


def _patterns(result: Result) -> list[str]:
    """Describes each kind of error once. The text before it is on the first culprit, so a later one is named."""
    said: dict[str, str] = {}
    for place, culprit in enumerate(result.culprits):
        if culprit.pattern:
            said.setdefault(culprit.pattern, f"{culprit.op}: {culprit.pattern}" if place else culprit.pattern)
    return [words for pattern, words in said.items() if not (result.cause and pattern in result.cause.summary)]


def _first_faults_operators(result: Result) -> str:
    """Names the first fault's operators. Its culprits come first, and share their cause and pattern."""
    if not result.culprits:
        return ""
    first = result.culprits[0]
    alike = itertools.takewhile(lambda c: (c.cause, c.pattern) == (first.cause, first.pattern), result.culprits)
    ops = [culprit.op for culprit in alike]
    if first.cause == "fusion":
        return " + ".join(ops[: result.reproducer.nodes] if result.reproducer else ops)
    return ", ".join(list(dict.fromkeys(ops))[:_OPERATORS_IN_TITLE])


def _node_line(culprit: Culprit) -> str:
    return " ".join(map(_code, [culprit.op, *(f"{name}={value}" for name, value in culprit.attributes.items())]))


def _why_no_reproducer(result: Result, origin: Origin) -> str:
    for caveat in result.caveats:
        if caveat.startswith(_NO_REPRODUCER):
            return caveat
    if result.cause is None or any(map(_CUT_SHORT.search, result.caveats)):
        return f"{_NO_REPRODUCER}: the steps after the verdict have not all run."
    if result.stage and not origin.tracker:
        return f"{_NO_REPRODUCER}: the fault is in {origin.place}, so a smaller model would not help."
    if _is_recorded(result):
        return _RECORDED
    if any("no reproducer" in line for line in result.experiments):
        return _FROM_A_KIT
    if result.stage == "export":
        return f"{_NO_REPRODUCER}: the fault was not traced to one PyTorch call, so only the model's code shows it."
    return f"{_NO_REPRODUCER}: no piece of the graph showed the fault by itself."


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trtlab.report"),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"code": _code, "text": _text, "told": _told}
    return environment.get_template("ticket.md")


def _told(text: str) -> str:
    """Turns "your" into "our", since the user sends the ticket on to someone else."""
    return re.sub(r"\bYour(s?)\b", r"Our\1", re.sub(r"\byour(s?)\b", r"our\1", text))


def _code(value: object) -> str:
    """Formats the value as Markdown's inline code, fenced by more backticks than it holds."""
    text = " ".join(str(value).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _text(value: object) -> str:
    """Formats the value as one line of plain text, with Markdown's special characters escaped."""
    return re.sub(r"([\\`*\[\]<>|#&@~]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(str(value).split()))
