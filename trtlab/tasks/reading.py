"""What the user says of how the model's outputs are to be read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from trtlab.base.tensors import Tensors, is_float, to_numpy
from trtlab.case import Case
from trtlab.errors import InputError
from trtlab.feed.functions import load_function
from trtlab.formats.class_names import class_names
from trtlab.result import Result

if TYPE_CHECKING:
    from trtlab.numerics.emulation import Facts

# Begins the names of what the user's function makes of the outputs.
PROCESSED = "postprocess:"
_WHAT = "Your --postprocess function"
_BOX_PARTS = ("boxes", "scores", "labels")


@dataclass(frozen=True)
class Reading:
    """The settings `task`, `threshold`, `class_names` and `postprocess`, loaded."""

    task: str | None = None
    threshold: float | None = None
    names: Mapping[int, str] = field(default_factory=dict)
    postprocess: Callable[[Tensors], Any] | None = None

    @classmethod
    def of(cls, case: Case) -> Reading:
        """Reads the files that the case names."""
        function = load_function(case.postprocess, _WHAT, case.timeout) if case.postprocess else None
        return cls(case.task, case.threshold, class_names(case.class_names) if case.class_names else {}, function)

    @classmethod
    def stored(cls, result: Result) -> Reading:
        """Returns the reading of a stored result, which already holds what the user's function made."""
        return cls(result.case.get("task"), result.case.get("threshold"), result.class_names)

    def processed(self, outputs: Tensors) -> Tensors:
        """Returns the outputs, and before them what the user's function makes of them."""
        if self.postprocess is None:
            return outputs
        # Copies, since such functions often work in place.
        made = _tensors(self.postprocess({name: array.copy() for name, array in outputs.items()}))
        return {PROCESSED + name: array for name, array in made.items()} | outputs


def keep_chosen(facts: Facts, outputs: Sequence[str]) -> None:
    """Leaves all but the outputs that matter unjudged. The graph keeps them, so the engine is still the user's."""
    if unknown := [name for name in outputs if name not in facts.dtypes]:
        raise InputError(f"The model has no output {unknown[0]} to judge. Choose from {', '.join(facts.dtypes)}.")
    facts.dtypes = {name: facts.dtypes[name] for name in outputs} or facts.dtypes


def _tensors(made: Any) -> Tensors:
    """Returns what the user's function returns, as arrays by name."""
    if isinstance(made, list) and made and all(isinstance(item, Mapping) for item in made):
        return _padded([_tensors(item) for item in made])
    if isinstance(made, tuple | list) and _are_boxes_scores_and_labels(made):
        made = dict(zip(_BOX_PARTS, made, strict=True))
    elif isinstance(made, tuple):
        made = dict(enumerate(made))
    if isinstance(made, Mapping):
        return {str(name): _array(item, str(name)) for name, item in made.items()}
    array = _array(made, "")
    if array.shape == (0,):  # a list of boxes is the only thing that can be empty
        return {"result": np.zeros((0, 6))}
    lacks_batch = array.size > 0 and array.ndim == (1 if is_float(array) else 2)
    return {"result": array[None] if lacks_batch else array}


def _are_boxes_scores_and_labels(parts: Sequence[Any]) -> bool:
    if len(parts) != len(_BOX_PARTS):
        return False
    boxes, scores = (_array(part, "").shape for part in parts[:2])
    # Three rows of numbers, or three arrays of one shape, are something else.
    return boxes == (0,) or (boxes[-1:] == (4,) and scores != boxes)


def _array(item: Any, name: str) -> np.ndarray:
    try:
        array = to_numpy(item)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind in "OUS":
        raise InputError(
            f"{_WHAT} returns {name or type(item).__name__}, which is no array of numbers. "
            "Return a mask, class scores, or a dict of boxes, scores and labels."
        )
    return array.reshape(0, 4) if "box" in name and array.shape == (0,) else array


def _padded(images: list[Tensors]) -> Tensors:
    """Returns padded batches and a count, from a dict for each image as torchvision's detectors give."""
    if not all("boxes" in image for image in images):
        raise InputError(f"{_WHAT} returns a list of dicts without `boxes`. Give each boxes, scores and labels.")
    counts = [len(image["boxes"]) for image in images]

    def pad(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, max(counts) - len(array))] + [(0, 0)] * (array.ndim - 1))

    names = [name for name in _BOX_PARTS if name in images[0]]
    return {name: np.stack([pad(image[name]) for image in images]) for name in names} | {"count": np.array(counts)}
