import numpy as np
import pytest

from trtlab.diagnose.caller.mistakes.mistake import SCALE, Mistake
from trtlab.diagnose.caller.mistakes.replays import Reading, Replays

RIGHT = {"x": np.arange(1, 9, dtype=np.float32)}


def scaled(factor):
    return (Mistake("input-scale", str(factor), "", "", step=SCALE, feed=lambda feeds: {"x": feeds["x"] * factor}),)


@pytest.mark.parametrize("width", [1, 2, 4])
def test_runs_that_were_made_ahead_change_no_result(width):
    wrong = Reading({"x": RIGHT["x"] * 5})
    replays = Replays(RIGHT, RIGHT, [wrong], lambda feeds: feeds, lambda feeds, reading: True, width=width)
    replays.try_each(map(scaled, (1, 2, 2, 3, 4, 5)), most_runs=2)
    assert [item.words for item in replays.made] == ["2", "3"]
    replays.try_each(map(scaled, (3, 4, 5, 6, 7)))
    assert [item.words for item in replays.made] == ["2", "3", "4", "5"] and replays.proven.words == "5"
