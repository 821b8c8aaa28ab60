"""What an input's scale says of the data that was calibrated on."""

from __future__ import annotations

import math
from collections.abc import Mapping

from trtlab import thresholds
from trtlab.base.number_formats import INT8
from trtlab.numerics.quantize.histograms import Histogram
from trtlab.numerics.quantize.layers import Scales

# Where pixels end once they are normalised by ImageNet's mean and deviation.
_NORMALISED = (2.0, 2.8)


def hint(scales: Scales, histograms: Mapping[str, Histogram], inputs: list[str]) -> str:
    """Returns a sentence on the input whose scale fits its values worst, or an empty text if no input has a scale."""
    ends = [
        (scales[name] * INT8.largest, histograms[name].peak) for name in inputs if name in scales and name in histograms
    ]
    if not ends:
        return ""
    limit, peak = max(ends, key=lambda pair: abs(math.log(pair[0] / pair[1])))
    if 1 / thresholds.INPUT_RANGE_FITS < limit / peak < thresholds.INPUT_RANGE_FITS:
        return "The input's scale fits, so the cache may be from other weights, or from too few or unlike samples."
    return f"The input's scale is for values up to {limit:.3g}, and yours reach {peak:.3g}: {_guess(limit, peak)}."


def _guess(limit: float, peak: float) -> str:
    """Returns words for what was calibrated on, from the end of the calibrated range and the input's peak."""
    if 100 < limit < 300 and peak < 4:
        return "it looks calibrated on pixels from 0 to 255"
    if 0.8 < limit < 3 and 50 < peak < 300:
        return "it looks calibrated on pixels that were divided by 255"
    if limit < 0.02 and peak > 0.5:
        return "it looks calibrated on pixels that were divided by 255 twice"
    if 0.9 < limit < 1.1 and _NORMALISED[0] * 0.8 < peak < _NORMALISED[1]:
        return "it looks calibrated on pixels from 0 to 1, without their mean and deviation"
    if _NORMALISED[0] < limit < _NORMALISED[1] and peak < 1.1:
        return "it looks calibrated on normalised pixels, and yours are not"
    return f"the calibration data was {'darker or weaker' if limit < peak else 'brighter or stronger'} than these"
