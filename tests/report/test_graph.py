"""The graph around the culprit, and the tree of modules."""

import itertools
from dataclasses import replace

import pytest
from graphs import normal, saved
from pages import deep_model, page_for
from planted import Plant, PlantedRunner, investigate

import trtlab
from trtlab import Result, show
from trtlab.report.modules import module_tree
from trtlab.result import Culprit, GraphNode, Layer, NodeError

BLOCK = "/stages.0/blocks.4"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A fault in one of 44 nodes, as it is stored. The culprit is fused with the node after it."""
    home, runner = tmp_path_factory.mktemp("deep"), PlantedRunner(Plant(f"{BLOCK}/norm/Softsign"))
    found = trtlab.load(investigate(saved(deep_model(40), home), normal(1, 3, 32, 32), runner, home / "out").folder)
    found.engine.layers = [Layer("__myl_<Sosi>", "kgen", [f"{BLOCK}/norm/Softsign", f"{BLOCK}/mlp/Mul"])]
    found.culprits[0].layer = "__myl_<Sosi>"
    return found


def holds(outer, inner):
    sides = (("x", "width"), ("y", "height"))
    return all(outer[at] <= inner[at] and inner[at] + inner[size] <= outer[at] + outer[size] for at, size in sides)


@pytest.mark.browser
def test_the_graph_shows_the_culprit_its_errors_its_module_and_its_layer(result, page, tmp_path):
    page.goto(page_for(result, tmp_path / "page.html").as_uri())
    nodes = page.locator(".graph .node").all()
    boxes = {node.locator("title").text_content().split(",")[0]: node.locator("rect").bounding_box() for node in nodes}
    own = next(item.local for item in result.node_errors if item.node == f"{BLOCK}/norm/Softsign")
    op, module, errors = page.locator(".graph .culprit.adds text").all_text_contents()
    assert (op, module) == ("Softsign", "stages.0.blocks.4.norm")
    assert float(errors.split()[1].rstrip(",").replace(",", "")) == pytest.approx(own, rel=0.05)
    assert page.locator(".graph .adds").count() == 1 and page.locator(".graph .inherits").count() >= 2

    order = ["/stages.0/blocks.3/Add", f"{BLOCK}/norm/Softsign", f"{BLOCK}/mlp/Mul", f"{BLOCK}/mlp/Sin"]
    assert all(boxes[a]["y"] + boxes[a]["height"] < boxes[b]["y"] for a, b in itertools.pairwise(order))
    outline = page.locator(".graph .layer .inside").bounding_box()
    assert [name for name, box in boxes.items() if holds(outline, box)] == order[1:3]
    assert all(holds(node.locator("rect").bounding_box(), node.bounding_box()) for node in nodes)
    assert "TensorRT's layer __myl_<Sosi>." in page.inner_text("body")


@pytest.mark.browser
def test_the_tree_is_open_at_the_culprit_and_opens_elsewhere(result, page, tmp_path):
    page.goto(page_for(result, tmp_path / "page.html").as_uri())
    tree = page.locator(".modules")
    assert tree.get_by_text("culprit").is_visible() and not tree.get_by_text("/stages.0/blocks.2/Add").is_visible()
    healthy, faulty = (tree.locator("summary", has_text=name) for name in ("blocks.2 (4 nodes)", "blocks.4 (4 nodes)"))
    healthy.click()
    assert tree.get_by_text("/stages.0/blocks.2/Add").is_visible()
    assert float(healthy.locator(".own").inner_text()) <= 1
    colour = "row => getComputedStyle(row.querySelector('.own')).backgroundColor"
    assert healthy.evaluate(colour) != faulty.evaluate(colour)


def test_a_model_without_modules_is_split_into_runs():
    graph = [GraphNode(f"n{index}", "Relu") for index in range(120)]
    runs = module_tree(Result("", graph=graph, node_errors=[NodeError("n70", "Relu", 9, 9)]))
    assert [(run.name, run.count, run.is_wrong) for run in runs] == [
        ("n0 to n49", 50, False),
        ("n50 to n99", 50, True),
        ("n100 to n119", 20, False),
    ]


def test_a_private_page_and_a_result_without_a_graph_draw_none(result):
    assert "blocks" not in show.diagnosis(replace(result, case={"private": True})).html
    inside_a_loop = replace(result, culprits=[Culprit("in_body", "Softsign", before=["Add"])])
    for other in (replace(result, graph=[]), inside_a_loop):
        assert "<svg" not in (html := show.diagnosis(other).html) and 'class="flow"' in html
