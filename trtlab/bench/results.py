"""What a bench gives back: plain arrays, dicts and lists that show themselves in a notebook."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from trtlab.base.tensors import Tensors, finite, widen
from trtlab.case import Case
from trtlab.numerics.band import Band, Judgement
from trtlab.report import sections
from trtlab.report.html import NOT_IN_PAGE, Section, section
from trtlab.report.view import views_of
from trtlab.result import Comparison, Level, Link, Result

T = TypeVar("T")
_MOST_ROWS = 200


def _html(private: bool, *parts: Section) -> str:
    """Returns the sections as HTML. A bench shows names and pictures, so a private case keeps it off the page."""
    html = "".join(part._repr_html_() for part in parts)
    return f"<div {NOT_IN_PAGE}>{html}</div>" if private else html


@dataclass(frozen=True)
class Reading:
    """Where some tensors came from, and how they compare with the reference's."""

    label: str
    values: Tensors
    feeds: Tensors
    band: Band
    judgement: Judgement
    case: Case
    remark: str = ""
    # What printing the values may have lost.
    slack: Tensors = field(default_factory=dict)

    def html(self) -> str:
        """Returns a table of the tensors' errors, and the pictures that suit them."""
        rows = [(item, _extent(self.values[item.output])) for item in self.judgement.comparisons]
        table = section("bench_reading", label=self.label, rows=rows, remark=self.remark)
        return _html(self.case.private, table, sections.overlay(self._as_result()))

    def _as_result(self) -> Result:
        """Returns just enough of a result for the page's overlay to draw."""
        expected = {name: self.band.expected[name] for name in self.values}
        allowed = self.band.allowed()
        link = Link("observed", "caller", self.judgement.level, comparisons=self.judgement.comparisons)
        settings = {name: value for name, value in self.case.to_dict().items() if name != "private"}
        result = Result("", links=[link], labels={"reference": "ONNX Runtime", "observed": self.label}, case=settings)
        groups = {"input": self.feeds, "reference": expected, "allowed": allowed, "observed": self.values}
        result.tensors = {(0, key): group for key, group in groups.items()}
        link.effects = [view.task.effect(view.output, self.values, expected, allowed) for view in views_of(result)]
        return result


def _extent(array: np.ndarray) -> dict[str, Any]:
    values = finite(np.asarray(widen(array), np.float64))
    low = values.min() if values.size else None
    high = values.max() if values.size else None
    return {"dtype": array.dtype.name, "shape": array.shape, "low": low, "high": high}


class Outputs(dict[str, np.ndarray]):
    """Arrays by name, judged against the band."""

    def __init__(self, reading: Reading) -> None:
        super().__init__({name: np.array(array) for name, array in reading.values.items()})
        self._reading = reading
        self.slack = reading.slack
        self.comparisons: list[Comparison] = reading.judgement.comparisons
        self.state: Level = reading.judgement.level
        self.ratio = reading.judgement.ratio
        self.inside = reading.judgement.inside

    def __repr__(self) -> str:
        return f"<{self._reading.label}: {self.state}, error ÷ band {self.ratio:.3g}>"

    def _repr_html_(self) -> str:
        return self._reading.html()


class Tensor(np.ndarray):
    """An array that was judged against the band. What is computed from it is a plain array."""

    state: Level
    ratio: float
    inside: bool
    _reading: Reading | None = None

    @classmethod
    def of(cls, reading: Reading) -> Tensor:
        """Returns the one tensor that the reading holds."""
        (array,) = reading.values.values()
        tensor = np.array(array).view(cls)
        tensor._reading = reading
        tensor.state = reading.judgement.level
        tensor.ratio = reading.judgement.ratio
        tensor.inside = reading.judgement.inside
        return tensor

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _repr_html_(self) -> str | None:
        return self._reading.html() if self._reading else None


@dataclass(frozen=True)
class Node:
    """One node of the graph."""

    name: str
    op: str
    module: str | None
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, str]
    source: str | None


class Listing(list[T]):
    """Nodes or layers, which show themselves as a table."""

    def __init__(self, template: str, items: Iterable[T], private: bool, **values: Any) -> None:
        super().__init__(items)
        self._template = template
        self._private = private
        self._values = values

    def _repr_html_(self) -> str:
        shown = section(self._template, rows=self[:_MOST_ROWS], count=len(self), **self._values)
        return _html(self._private, shown)


@dataclass(frozen=True)
class Attempt:
    """How an edited graph did as a fix."""

    verified: bool
    checks: list[str] = field(default_factory=list)
    # The check that it failed.
    rejected: str | None = None

    def _repr_html_(self) -> str:
        return section("bench_attempt", attempt=self)._repr_html_()
