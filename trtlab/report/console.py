"""The verdict as a terminal shows it."""

import re

from trtlab.report.headline import split_summary
from trtlab.result import Result
from trtlab.storage.manifest import Manifest

_SHOWN_CULPRITS = 4


def headline(result: Result) -> str:
    """Returns the verdict and its summary as one line, without the messages that the summary quotes."""
    return _harmless(f"{result.verdict.upper()}: {split_summary(result)[0]}")


def describe(result: Result) -> str:
    """Returns the headline, followed by a row for each detail of the result."""
    rows: list[tuple[str, str | None]] = [("reason", reason) for reason in split_summary(result)[1]]
    rows += [("failed", link.note) for link in result.links if link.state == "failed"]
    if result.stage:
        rows.append(("stage", result.stage))
    if cause := result.cause:
        rows.append(("cause", f"{cause.id} ({cause.proof}). {cause.summary}"))
        for language, code in cause.correction.items():
            rows += [("" if index else language, line) for index, line in enumerate(code.splitlines())]
    if program := result.program:
        rows.append(("call", f"{program.call} of {program.calls}, at {program.site} {program.code}".strip()))
        for answer in program.answers:
            names = f" ({', '.join(answer.tensors[:_SHOWN_CULPRITS])})" if answer.tensors else ""
            rows.append((answer.question, f"{answer.state}{names}. {answer.text}"))
    for culprit in result.culprits[:_SHOWN_CULPRITS]:
        module = culprit.module if culprit.module != culprit.node else None
        rows.append(("culprit", ", ".join(filter(None, [f"{culprit.op} {culprit.node}", module, culprit.source]))))
    rows += [("also", finding.cause.summary) for finding in result.further]
    if result.fix:
        rows.append(("fix", f"{result.fix.summary} ({'verified' if result.fix.verified else 'not verified'})"))
    if result.fix and result.fix.trtexec:
        rows.append(("trtexec", result.fix.trtexec))
    rows += [("warning", f"{hazard.summary} (suspected)") for hazard in result.open_hazards]
    rows += [("note", caveat) for caveat in result.caveats]
    products = ("report.html", "result.json", "ticket.md", "repro.zip", "fixed.onnx", "fixed.cache")
    if result.folder:
        written = Manifest(result.folder).digests
        rows.append(("files", ", ".join(str(result.folder / name) for name in products if name in written)))
    return "\n".join([headline(result), *(_harmless(f"  {label:8} {text}") for label, text in rows)])


def _harmless(line: str) -> str:
    """Replaces control characters, so that a name from the model file cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line)
