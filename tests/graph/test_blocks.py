import onnx_ir as ir
import pytest

from trtlab.graph.blocks import Blocks

STEPS = ("attention/MatMul", "attention/MatMul_1", "fc1/MatMul", "fc2/MatMul", "mlp.0/Gemm", "mlp.2/Gemm", "Add")


def nodes_named(*names):
    return [ir.node(name.rpartition("/")[2].partition("_")[0], [], name=name) for name in names]


@pytest.mark.parametrize("stack", ["layers.", "t5/layer_", "block", "0/model/h.", ""])
def test_counterparts_do_the_same_step_in_another_block(stack):
    nodes = nodes_named(*(f"/{stack}{block}/{step}" for block in (0, 11) for step in STEPS), "Relu", "Relu_1")
    found = Blocks(nodes).counterparts()
    count = len(STEPS)
    assert [found[node] for node in nodes[:count]] == [[nodes[step], nodes[step + count]] for step in range(count)]
    assert found[nodes[-1]] == [nodes[-1]]


def test_the_layers_of_a_sequential_are_no_blocks():
    nodes = nodes_named("/features.0/Conv", "/features.1/Relu", "/features.2/Conv")
    assert list(map(Blocks(nodes).place_of, nodes)) == [None] * 3


def test_a_module_of_several_blocks_is_named_once():
    nodes = nodes_named(*(f"/h.{block}/{step}" for block in (0, 1) for step in STEPS))
    assert Blocks(nodes).modules_of([nodes[5], nodes[12], nodes[11]]) == ["h.*.mlp.2", "h.1.mlp.0"]
