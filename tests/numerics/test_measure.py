"""Masks that are saved as integers, and outputs that are all zero."""

import math

import numpy as np
import pytest
from graphs import graph, normal, saved
from planted import NoGpu, investigate

from trtlab.base.numerics import Numerics
from trtlab.numerics.band import Band

X = normal(1, 1, 16, 16)


def masking(threshold):
    return graph(
        "(float[1,1,16,16] x, float t) => (float[1,1,16,16] y) { a = Tanh(x)  m = Greater(a, t)  y = Cast<to=1>(m) }",
        t=np.float32(threshold),
    )


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int64"])
def test_a_mask_may_be_saved_as_integers(tmp_path, dtype):
    mask = (X > 0).astype(dtype)
    np.save(tmp_path / "y.npy", mask)
    assert investigate(saved(masking(0), tmp_path), X, NoGpu(), observed=tmp_path / "y.npy").verdict == "match"
    (wrong,) = Band.of(masking(0), {"x": X}, Numerics()).judge({"y": mask[..., ::-1]}).comparisons
    assert wrong.level == "outside" and wrong.outside == np.count_nonzero(mask != mask[..., ::-1])


def test_fractions_that_were_saved_as_integers_are_named():
    model = graph("(float[1,1,16,16] x) => (float[1,1,16,16] y) { y = Sigmoid(x) }")
    (item,) = Band.of(model, {"x": X}, Numerics()).judge({"y": (X > 0).astype(np.uint8)}).comparisons
    assert item.level == "outside" and "holds uint8" in item.problem


def test_an_empty_mask_that_is_filled_has_a_finite_error():
    filled = np.zeros_like(X)
    filled[..., :4] = 1
    (item,) = Band.of(masking(2), {"x": X}, Numerics()).judge({"y": filled}).comparisons
    assert item.level == "outside" and item.relative_error == pytest.approx(0.5) and math.isfinite(item.relative_band)
