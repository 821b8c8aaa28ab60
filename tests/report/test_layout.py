from itertools import combinations

import numpy as np
import pytest

from trtlab.report.layout import lay_out


@pytest.mark.parametrize("seed", range(40))
def test_boxes_never_overlap_and_arrows_point_down(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 19))
    sizes = {node: (184, int(random.choice([25, 40, 55]))) for node in range(count)}
    edges = [(int(random.integers(node)), node) for node in range(1, count) for _ in range(random.integers(3))]
    layout = lay_out(sizes, edges)
    boxes = layout.boxes
    assert boxes.keys() == sizes.keys() and layout.arrows.keys() == set(edges)
    assert all(boxes[source].top + boxes[source].height < boxes[reader].top for source, reader in edges)
    for box in boxes.values():
        assert 0 < box.left < box.left + box.width < layout.width and 0 < box.top < box.top + box.height < layout.height
    for first, second in combinations(boxes.values(), 2):
        is_beside = abs(first.left - second.left) > 184
        assert is_beside or first.top + first.height < second.top or second.top + second.height < first.top
