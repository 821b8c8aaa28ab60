"""Renders the HTML templates, with everything escaped."""

from __future__ import annotations

import functools
import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from PIL import Image

from trtlab.base.progress import in_notebook
from trtlab.base.scrub import scrub
from trtlab.base.tensors import shape_text
from trtlab.report import pictures
from trtlab.report.links import EMBEDDED_BYTES, download, file_link
from trtlab.report.wording import as_settings

# Marks an output that is for the notebook alone.
NOT_IN_PAGE = "data-not-in-page"
# Marks a section of a private result, which makes the whole page private.
PRIVATE = "data-private"
STYLE = Markup(f"<style>{(Path(__file__).with_name('templates') / 'style.css').read_text(encoding='utf-8')}</style>")


@dataclass(frozen=True)
class Section:
    """A part of the page, which shows itself in a notebook. An empty one stays off the page."""

    html: str = ""
    # What a notebook shows in place of an empty one.
    why_empty: str = ""

    def _repr_html_(self) -> str:
        if not in_notebook():
            return self.html
        if self.why_empty:
            return f"<div {NOT_IN_PAGE}>{section('note', text=self.why_empty)._repr_html_()}</div>"
        return as_settings(self.html, "<code>{}</code>")

    def __repr__(self) -> str:
        return ""


def render(template: str, **values: Any) -> str:
    """Fills in the template of that name, which is given without .html."""
    return _environment().get_template(f"{template}.html").render(file_link=file_link, **values)


def section(template: str, **values: Any) -> Section:
    """Renders a template together with the style that it needs to stand alone in a notebook."""
    is_private = "result" in values and values["result"].case.get("private")
    mark = f" {PRIVATE}" if is_private else ""
    # The last two classes keep JupyterLab from reading dollar signs in names as mathematics.
    return Section(
        f'{STYLE}<div class="trtlab tex2jax_ignore mathjax_ignore"{mark}>{scrub(render(template, **values))}</div>'
    )


def number(value: float | None, digits: int = 3) -> str:
    """Formats the value to `digits` significant digits. A value in the thousands is shown whole."""
    if value is None:
        return ""
    if math.isinf(value) or math.isnan(value):
        return str(value).replace("inf", "∞").replace("nan", "NaN")
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"


def ratio(value: float) -> str:
    """Formats an error ÷ band in a few characters."""
    if value < 1e4:
        return number(round(value, 2), 2)
    return f"{value:.1e}".replace("e+0", "e").replace("e+", "e") if value < 1e30 else "∞"


def backdrop(photo: Image.Image | None) -> tuple[str, Markup]:
    """Returns a CSS class that has the photo as its background, and its style. So several pictures share one copy."""
    if photo is None:
        return "", Markup()
    address = pictures.data_uri(photo)
    name = f"photo-{hashlib.sha256(address.encode()).hexdigest()[:12]}"
    return name, Markup("<style>.{}{{background-image:url({})}}</style>").format(name, address)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trtlab.report"),
        autoescape=True,
        bytecode_cache=jinja2.FileSystemBytecodeCache(),  # or each process would compile every template
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"number": number, "shape": shape_text, "count": "{:,}".format, "uri": pictures.data_uri}
    environment.filters |= {"ratio": ratio, "upper_first": lambda text: text[:1].upper() + text[1:]}
    environment.globals |= {"download": download, "embedded_bytes": EMBEDDED_BYTES}
    environment.globals |= {"pictures": pictures, "style": STYLE, "backdrop": backdrop}
    return environment
