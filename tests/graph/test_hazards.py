from pathlib import Path

import numpy as np
import pytest
from graphs import graph, one_node

from trtlab.graph.hazards import KNOWN_FAULTS, hazards_in

POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}
GRID, ONES = np.zeros((1, 2, 2, 2), np.float32), np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("op", "version", "operands", "risky", "safe"),
    [
        ("AveragePool", 19, [], {**POOL, "count_include_pad": 1}, POOL),
        ("GroupNormalization", 21, [ONES, ONES], {"num_groups": 1}, {"num_groups": 2}),
        ("Trilu", 19, [], {}, {"upper": 1}),
        ("Pad", 19, [[0, 0, -1, 0, 0, 0, 2, 0]], {"mode": "wrap"}, {"mode": "edge"}),
        ("GridSample", 20, [GRID], {"mode": "linear"}, {"mode": "nearest"}),
    ],
)
def test_only_the_faulty_form_is_warned_of(op, version, operands, risky, safe):
    warned = [hazards_in(one_node(op, (1, 4, 8, 8), version, operands, **form)) for form in (risky, safe)]
    assert [[hazard.op for hazard in hazards] for hazards in warned] == [[op], []]


@pytest.mark.parametrize(
    ("reader", "warned"),
    [("ReduceMax<axes=[1]>", True), ("Softmax<axis=0>", True), ("ReduceMax<axes=[2]>", False), ("Relu", False)],
)
def test_a_softmax_is_warned_of_only_before_another_axis(reader, warned):
    model = graph(f"(float[2,3,4] x) => (float[] y) {{ s = Softmax(x)  y = {reader}(s) }}", 16)
    assert [hazard.op for hazard in hazards_in(model)] == (["Softmax"] if warned else [])


def test_alike_nodes_share_one_warning():
    (hazard,) = hazards_in(graph("(float[3,3] x) => (float[3,3] y) { t = Trilu(x)  y = Trilu(t) }"))
    assert "2 such nodes" in hazard.summary


def test_the_manual_lists_every_known_fault():
    table = (Path(__file__).parents[2] / "docs/known-faults.md").read_text(encoding="utf-8")
    assert [op for fault in KNOWN_FAULTS for op in fault.ops if op not in table] == []
