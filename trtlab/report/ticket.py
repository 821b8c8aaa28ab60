"""ticket.md: the bug report, in the form that its addressee asks for."""

import re

import jinja2

from trtlab.base.scrub import scrub
from trtlab.report.privacy import anonymous, shareable
from trtlab.result import Result

TRACKERS = {
    "NVIDIA": "https://github.com/NVIDIA/TensorRT/issues",
    "ONNX Runtime": "https://github.com/microsoft/onnxruntime/issues",
    "PyTorch": "https://github.com/pytorch/pytorch/issues",
}


def ticket_text(result: Result) -> str:
    """For a result that has a reproducer."""
    assert result.reproducer is not None
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trtlab.report"),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"code": _code, "text": _text}
    # The ticket goes out with the anonymous reproducer, so it never holds the user's names.
    template = environment.get_template("ticket.md")
    return scrub(template.render(result=anonymous(shareable(result)), tracker=TRACKERS[result.reproducer.addressee]))


def _code(value: object) -> str:
    text = " ".join(str(value).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _text(value: object) -> str:
    return re.sub(r"([\\`*\[\]<>|#&@~]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(str(value).split()))
