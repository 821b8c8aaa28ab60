"""Has TensorRT's own calibrator make an INT8 cache."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from trtlab.base import limits
from trtlab.base.progress import say
from trtlab.base.tensors import total_bytes
from trtlab.errors import InputError
from trtlab.formats.calibration_cache import Cache, parse_cache
from trtlab.graph.cut import with_static_inputs
from trtlab.targets.runner import EngineFailure, Runner
from trtlab.targets.settings import BuildSettings

_SENT_BYTES = 512 * limits.MIB


def calibrate_with(runner: Runner, settings: BuildSettings, algorithm: str, own: bool = False) -> Cache | None:
    """Returns the cache that `runner` makes from the calibration samples or, with `own`, from the inputs.

    Returns None if it has no calibrator, or if that fails.
    """
    calibration = settings.calibration
    shipped = settings.reference.shipped
    if not (calibration and shipped.typing == "weak" and "weak" in runner.traits.typings and runner.can_run):
        return None
    say("calibrating with TensorRT")
    first = calibration.first_input
    most = max(1, _SENT_BYTES // max(1, total_bytes(first)))
    batches = [
        feeds
        for feeds in calibration.batches(own, most)
        if all(feeds[name].shape == array.shape for name, array in first.items())
    ]
    options = settings.options(shipped.plain())
    flags = replace(options.flags.plain(), calibration=Cache({}, algorithm).text())
    options = replace(options, numerics=replace(options.numerics, int8=True), optimization_level=0, flags=flags)
    with suppress(EngineFailure, InputError):
        graph = with_static_inputs(settings.model.graph, first)
        return parse_cache(runner.calibrate(graph, options, batches or [first]))
    return None
