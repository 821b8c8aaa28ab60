"""Spoils the outputs of random models that end in a choice: none may pass, and no healthy one may alarm."""

import pytest
from choice_models import HEADS, Scene

from trtlab.base.numerics import Numerics
from trtlab.compare.band import Band
from trtlab.graph.retype import retype

PRECISIONS = ("fp32", "fp16", "bf16")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("head", HEADS)
def test_healthy_choices_are_inside_the_band_and_spoilt_ones_are_not(head, seed):
    scene = Scene(head, seed)
    for precision in PRECISIONS:
        band = Band.of(retype(scene.model, precision), scene.feeds, Numerics(precision), scene.model)
        assert band.judge(scene.healthy(precision)).inside, precision
        assert [name for name, y in scene.spoilt(precision).items() if band.judge(y).inside] == [], precision
