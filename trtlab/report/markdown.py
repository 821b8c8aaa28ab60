"""Turns the user's Markdown into HTML that holds its pictures and its mathematics, and loses none of its words."""

from __future__ import annotations

import base64
import html
import mimetypes
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import jinja2
from latex2mathml.converter import convert_to_element
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath

from trtlab.base.files import exists
from trtlab.base.scrub import without_home

# What a note may hold as HTML. Anything else in angle brackets, such as std::vector<float>, is text.
_TAGS = (
    "a|b|blockquote|br|code|dd|del|details|div|dl|dt|em|font|h[1-6]|hr|i|img|kbd|li|mark|ol|p|pre|s|span|strong|sub"
    "|summary|sup|table|tbody|td|th|thead|tr|u|ul"
)
_NO_TAG = re.compile(rf"<(?!/?(?:{_TAGS})[\s/>]|!--.*?-->)", re.IGNORECASE | re.DOTALL)
_IMAGE = re.compile(r"""<img\s(?P<before>[^>]*?)\bsrc=(?P<mark>["'])(?P<address>.*?)(?P=mark)(?P<after>[^>]*)>""", re.I)
# Markdown ends an address at a space, unless it stands in angle brackets. Code is matched only to be passed over.
_SPACED_IMAGE = re.compile(
    r"(?P<code>```.*?```|`[^`\n]*`)|(?P<opening>!\[[^\]\n]*\]\()(?P<address>[^<\n\")]+ [^\n\"]*?\.\w{3,4})\)", re.DOTALL
)
# As in "costs $5 and $7", where the dollars are no mathematics.
_PRICE = re.compile(r"\d[\d.,]*[,.;]? .* ", re.DOTALL)


class NotesExporter(HTMLExporter):
    """nbconvert's HTML exporter, with a Markdown renderer for a page that stands alone."""

    @jinja2.pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        """Returns a cell's Markdown as HTML. nbconvert's templates call it for each cell."""
        attachments, path = context["cell"].get("attachments", {}), context["resources"]["metadata"]["path"]
        renderer = _Renderer(escape=False, attachments=attachments, path=path)
        source = _SPACED_IMAGE.sub(lambda found: found["code"] or f"{found['opening']}<{found['address']}>)", source)
        return without_home(MarkdownWithMath(renderer=renderer).render(source))


class _Renderer(IPythonRenderer):
    def inline_html(self, text: str) -> str:
        def embedded(image: re.Match[str]) -> str:
            address = html.unescape(image["address"])
            data = self._picture(address)
            return f'<img {image["before"]}src="{data}"{image["after"]}>' if data else _missing(address)

        return _IMAGE.sub(embedded, _NO_TAG.sub("&lt;", text))

    def block_html(self, text: str) -> str:
        return self.inline_html(text) + "\n"

    def image(self, text: str, url: str, title: str | None = None) -> str:
        address = html.unescape(url)
        data = self._picture(address)
        return super().image(text, data, title) if data else _missing(address)

    def inline_math(self, body: str) -> str:
        written = super().inline_math(body)
        return written if _PRICE.fullmatch(body) else _mathml(body, "inline") or written

    def block_math(self, body: str) -> str:
        return _mathml(body, "block") or super().block_math(body)

    def latex_environment(self, name: str, body: str) -> str:
        return _mathml(rf"\begin{{{name}}}{body}\end{{{name}}}", "block") or super().latex_environment(name, body)

    def _picture(self, address: str) -> str | None:
        """Returns an address that holds the attachment or picture file, or None if there is no such picture."""
        if address.startswith("data:image/"):
            return html.escape(address)
        for name in (address, unquote(address)):
            if attachment := self.attachments.get(name.removeprefix("attachment:")):
                kind, data = next(iter(attachment.items()))
                return html.escape(f"data:{kind};base64,{data}")
            path, kind = Path(self.path, name).resolve(), mimetypes.guess_type(name)[0] or ""
            # A notebook that someone else wrote must not pull pictures from elsewhere on this machine.
            if kind.startswith("image/") and path.is_relative_to(Path(self.path).resolve()) and exists(str(path)):
                return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
        return None


def _missing(address: str) -> str:
    return f"(a missing picture: {html.escape(unquote(address))})"


def _mathml(latex: str, display: str) -> str | None:
    """Returns the formula as MathML, which browsers draw by themselves, or None if it cannot be read."""
    try:
        formula = convert_to_element(latex, display=display)
    except Exception:  # the library's errors have no base class of their own
        return None
    for element in formula.iter():  # it leaves character references in the text, to be written unescaped
        element.text = html.unescape(element.text or "")
    return ElementTree.tostring(formula, "unicode", method="html")
