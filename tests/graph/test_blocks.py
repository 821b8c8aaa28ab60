import onnx_ir as ir

from trtlab.graph import blocks


def nodes_named(*names):
    return [ir.node(name.rpartition("/")[2].partition("_")[0], [], name=name) for name in names]


def test_counterparts_have_the_same_place_in_another_block():
    steps = ("attention/MatMul", "attention/MatMul_1", "fc1/MatMul", "fc2/MatMul")
    nodes = nodes_named(*(f"/t5/layer_{block}/{step}" for block in (0, 11) for step in steps), "Relu", "Relu_1")
    found = blocks.counterparts(ir.Graph([], [], nodes=nodes))
    assert [found[node] for node in nodes[:4]] == [[nodes[place], nodes[place + 4]] for place in range(4)]
    assert found[nodes[-1]] == [nodes[-1]]


def test_modules_of_several_blocks_are_named_once():
    nodes = nodes_named("/h.0/fc2/Gemm", "/h.1/fc2/Gemm", "/h.1/fc1/Gemm", "Relu")
    assert blocks.modules_of(nodes) == ["h.*.fc2", "h.1.fc1"]
