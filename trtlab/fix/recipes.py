"""Every rewrite, the general ones before those written for one operator."""

from trtlab.fix.recipe import Recipe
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

RECIPES: tuple[Recipe, ...] = (
    *default_attributes.RECIPES,
    *function_body.RECIPES,
    *opset.RECIPES,
    *in_fp32.RECIPES,
    *barrier.RECIPES,
    *pooling.RECIPES,
    *normalization.RECIPES,
    *reductions.RECIPES,
    *convolution.RECIPES,
    *resize.RECIPES,
    *grid_sample.RECIPES,
    *batch_first.RECIPES,
    *padding.RECIPES,
    *scatter.RECIPES,
    *shape.RECIPES,
)
