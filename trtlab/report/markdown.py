"""Turns the user's Markdown into HTML that holds its pictures and loses none of its words."""

from __future__ import annotations

import re
from typing import Any

import jinja2
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import InvalidNotebook, IPythonRenderer, MarkdownWithMath

# What a note may hold as HTML. Anything else in angle brackets, such as std::vector<float>, is text.
_TAGS = (
    "a|b|blockquote|br|code|dd|del|details|div|dl|dt|em|font|h[1-6]|hr|i|img|kbd|li|mark|ol|p|pre|s|span|strong|sub"
    "|summary|sup|table|tbody|td|th|thead|tr|u|ul"
)
_NO_TAG = re.compile(rf"<(?!/?(?:{_TAGS})[\s/>]|!--.*?-->)", re.IGNORECASE | re.DOTALL)
_IMAGE = re.compile(r"<img\s[^>]*>", re.IGNORECASE)


class NotesExporter(HTMLExporter):
    """nbconvert's HTML exporter, with a Markdown renderer that keeps stray angle brackets as text."""

    @jinja2.pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        """The filter that the templates call for each cell."""
        attachments, path = context["cell"].get("attachments", {}), context["resources"]["metadata"]["path"]
        renderer = _Renderer(escape=False, attachments=attachments, embed_images=True, path=path)
        return MarkdownWithMath(renderer=renderer).render(source)


class _Renderer(IPythonRenderer):
    def inline_html(self, html: str) -> str:
        # nbconvert would close each tag at once while it looks for pictures, so it is given only those.
        embedded = super().inline_html
        return _IMAGE.sub(lambda image: embedded(image[0]), _NO_TAG.sub("&lt;", html))

    def block_html(self, html: str) -> str:
        return self.inline_html(html) + "\n"

    def image(self, *arguments: Any, **keywords: Any) -> str:
        try:
            return super().image(*arguments, **keywords)
        except InvalidNotebook:  # a cell's text was copied without its attachment
            return "(a missing picture)"
