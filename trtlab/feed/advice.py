"""Which setting helps where a model does not take an input's shape."""

from __future__ import annotations

import re

from trtlab.case import Case
from trtlab.errors import GraphCannotRun, InputError

# How ONNX Runtime and PyTorch report feature maps whose sizes do not meet.
_SIZES_CLASH = re.compile(r"(?i)broadcast|mismatched dimensions|must match|sizes of tensors|Concat node")
_DYNAMIC_AXES = "If your inputs differ in shape, export those axes as dynamic, as in --dynamic-axes NAME:0,1."
_IMAGE_MULTIPLE = (
    "Models that shrink and enlarge an image often need its sides in multiples of 32 or 64. For image files, add "
    "--image-multiple 32, or give the size with --shapes."
)


def advised(error: InputError, case: Case) -> InputError:
    """Returns the error with advice added, or as it is if there is none to add."""
    message = str(error)
    if _DYNAMIC_AXES in message or "--image-multiple" in message:
        return error
    if isinstance(error, GraphCannotRun) and not (case.is_onnx or case.dynamic_axes):
        return InputError(f"{message} {_DYNAMIC_AXES}")
    if case.inputs and _SIZES_CLASH.search(message):
        return InputError(f"{message} {_IMAGE_MULTIPLE}")
    return error
