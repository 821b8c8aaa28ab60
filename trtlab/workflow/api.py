"""The functions for use from Python."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtlab.case import Case
from trtlab.result import Result, SavedStudy
from trtlab.workflow.investigation import Investigation

if TYPE_CHECKING:
    from trtlab.diagnose.saved_engine import Infer


def investigate(
    model: Any, inputs: Any = None, *, out: str | Path | None = None, report: bool = True, **settings: Any
) -> Result:
    """Judges a model on some inputs, and returns the result.

    Args:
        model: A file, or an nn.Module.
        inputs: Files, arrays, tensors, or a list of dicts of them. By default they are random.
        out: The result folder, if one is to be written.
        report: Whether that folder gets its page.
        **settings: Those of `trtlab run`.

    Raises:
        InputError: Something that was given cannot be used.
    """
    with Investigation(Case.of({"model": model, "inputs": inputs, **settings}), out) as investigation:
        result = investigation.finish()
        if result.folder and report:
            from trtlab.workflow.execute import report_stored

            report_stored(result.folder)
    return result


def forecast(model: Any, inputs: Any = None, **settings: Any) -> Result:
    """Says whether a `precision` will hold, from an engine that is emulated on the CPU.

    It takes the arguments of `investigate`, and needs no GPU and no TensorRT.
    """
    return investigate(model, inputs, forecast=True, **settings)


def compare_saved(model: Any, inputs: Any = None, *, infer: Infer | None = None, **settings: Any) -> SavedStudy:
    """Runs a sequence of samples through the engine as built, saved and loaded, rerun and rebuilt.

    `infer` is your own function from a dict of input arrays to outputs. It is run on the same samples, and on
    A, B, A to show stale or shared buffers.
    """
    with Investigation(Case.of({"model": model, "inputs": inputs, **settings})) as investigation:
        return investigation.compare_saved(infer)
