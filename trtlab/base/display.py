"""Lets plain data show itself in a notebook without importing the code that draws it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar


class Displayable:
    """`trtlab/__init__.py`, which may import everything, sets `draw`."""

    draw: ClassVar[Callable[[Any], str]]

    def _repr_html_(self) -> str:
        return Displayable.draw(self)
