"""Lets plain data show itself in a notebook without importing the code that draws it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar


class Displayable:
    """A base class for results that Jupyter shows as HTML. `trtlab/__init__.py` sets `draw`."""

    draw: ClassVar[Callable[[Any], str]]

    def _repr_html_(self) -> str:
        return Displayable.draw(self)
