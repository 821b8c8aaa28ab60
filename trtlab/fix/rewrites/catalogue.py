"""Every rewrite, the general ones before those written for one operator."""

from trtlab.fix.rewrites import (
    barrier,
    batch_first,
    convolution,
    default_attributes,
    function_body,
    grid_sample,
    in_fp32,
    normalization,
    opset,
    padding,
    pooling,
    reductions,
    resize,
    scatter,
    shape,
)
from trtlab.fix.rewrites.rewrite import Rewrite

REWRITES: tuple[Rewrite, ...] = (
    *default_attributes.REWRITES,
    *function_body.REWRITES,
    *opset.REWRITES,
    *in_fp32.REWRITES,
    *barrier.REWRITES,
    *pooling.REWRITES,
    *normalization.REWRITES,
    *reductions.REWRITES,
    *convolution.REWRITES,
    *resize.REWRITES,
    *grid_sample.REWRITES,
    *batch_first.REWRITES,
    *padding.REWRITES,
    *scatter.REWRITES,
    *shape.REWRITES,
)
