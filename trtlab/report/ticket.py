"""ticket.md: the bug report, in the form that its addressee asks for."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass

import jinja2

from trtlab.base.scrub import scrub
from trtlab.report.privacy import anonymous, shareable
from trtlab.result import Culprit, Result

TRACKERS = {
    "NVIDIA": "https://github.com/NVIDIA/TensorRT/issues",
    "ONNX Runtime": "https://github.com/microsoft/onnxruntime/issues",
    "PyTorch": "https://github.com/pytorch/pytorch/issues",
}
# By stage: who can mend the fault, and where the title says that it is.
_STAGES = {
    "pytorch": ("the model's author", "in the PyTorch model"),
    "export": ("PyTorch", "in the export to ONNX"),
    "conversion": ("whoever converts the graph", "in the deployed graph"),
    "onnxruntime": ("ONNX Runtime", "in ONNX Runtime"),
    "tensorrt": ("NVIDIA", "in TensorRT"),
    "engine-file": ("whoever builds the engine", "in the saved engine"),
    "caller": ("whoever keeps the calling code", "in the calling code"),
    None: ("whoever keeps the deployment", "in the deployment"),
}
_SYMPTOMS = {
    "fusion": "wrong result when fused",
    "range": "values leave the number format's range",
    "dynamic-shape": "wrong result with dynamic shapes",
    "nondeterminism": "results vary from run to run",
    "crash": "crash",
    "hang": "hang",
    "unsupported": "model refused",
}
_NO_REPRODUCER = "There is no reproducer"


@dataclass(frozen=True)
class Ticket:
    """`text` is Markdown. It goes out with the anonymous reproducer, so it never holds the user's names."""

    addressee: str
    tracker: str | None
    text: str
    # Why there is no reproducer, if there is none.
    lack: str | None


def ticket_of(result: Result) -> Ticket | None:
    """For a result that is a fault."""
    if result.verdict not in ("mismatch", "failure"):
        return None
    shown, link = anonymous(shareable(result)), result.decisive
    addressee = shown.reproducer.addressee if shown.reproducer else _STAGES[shown.stage][0]
    lack = None if shown.reproducer else _why_no_reproducer(shown)
    text = _template().render(
        result=shown,
        title=_title(shown),
        addressee=addressee,
        lack=lack,
        nodes=Counter(map(_node_line, shown.culprits)),
        patterns=dict.fromkeys(culprit.pattern for culprit in shown.culprits if culprit.pattern),
        is_recorded=link is not None and link.kind == "observed",
    )
    return Ticket(addressee, TRACKERS.get(addressee), scrub(text).strip(), lack)


def ticket_text(result: Result) -> str:
    """Empty for a result that is no fault."""
    return ticket.text if (ticket := ticket_of(result)) else ""


def _title(result: Result) -> str:
    cause, environment, place = result.cause.id if result.cause else "unknown", result.environment, result.stage
    symptom = _SYMPTOMS.get(cause, "wrong result" if result.verdict == "mismatch" else "failure")
    where = _STAGES[place][1]
    if place == "tensorrt":
        where = f"in {environment.get('TensorRT', 'TensorRT')}"
        where += f" on {environment['GPU']}" if "GPU" in environment else ""
    elif cause not in (*_SYMPTOMS, "unknown", "operator"):
        where += f" ({cause})"
    ops = _first_fault(result)
    return f"{ops}: {symptom} {where}" if ops else f"{symptom.capitalize()} {where}"


def _first_fault(result: Result) -> str:
    """Its operators. Those of a fusion come one after another, and share their pattern."""
    alike = [list(group) for _, group in itertools.groupby(result.culprits, lambda c: (c.cause, c.pattern))]
    ops = [culprit.op for culprit in alike[0]] if alike else []
    if result.cause and result.cause.id == "fusion":
        return " + ".join(ops[: result.reproducer.nodes] if result.reproducer else ops)
    return ", ".join(list(dict.fromkeys(ops))[:4])


def _node_line(culprit: Culprit) -> str:
    return " ".join(map(_code, [culprit.op, *(f"{name}={value}" for name, value in culprit.attributes.items())]))


def _why_no_reproducer(result: Result) -> str:
    if said := next((caveat for caveat in result.caveats if caveat.startswith(_NO_REPRODUCER)), None):
        return said
    link = result.decisive
    cut_short = (caveat for caveat in result.caveats if re.search(r"\b[Tt]he (diagnosis|reproducer|steps) ", caveat))
    if result.cause is None or next(cut_short, None):
        why = "the steps after the verdict have not all run"
    elif result.stage in ("caller", "pytorch", "conversion", "engine-file"):
        why = f"the fault is {_STAGES[result.stage][1]}, and a piece of the model built afresh would not show it"
    elif link and link.kind == "observed":
        why = "the outputs were recorded elsewhere, and a smaller model has to be tried on the TensorRT that gave them"
    elif any("no reproducer" in line for line in result.experiments):
        why = "the outputs came back from a kit, and a smaller model has to be tried on that device"
    elif result.stage == "export":
        why = "the fault was not traced to one PyTorch call, so it takes the model's own code to show it"
    else:
        why = "no piece of the graph showed the fault by itself"
    return f"{_NO_REPRODUCER}: {why}."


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
    """trtlab speaks to the user of "your engine", and the user passes that on to someone else."""
    return re.sub(r"\bYour\b", "Our", re.sub(r"\byour\b", "our", text))


def _code(value: object) -> str:
    text = " ".join(str(value).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _text(value: object) -> str:
    return re.sub(r"([\\`*\[\]<>|#&@~]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(str(value).split()))
