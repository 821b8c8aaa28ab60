"""The page blames the side that is wrong, and opens with trtlab's own words."""

import html
import re

import numpy as np
import pytest
import torch
from graphs import normal, saved, segmenter
from PIL import Image
from planted import investigate

import trtlab
from trtlab import Result, show
from trtlab.report.console import describe
from trtlab.report.metric import metric_tables
from trtlab.result import OwnWords


def rows_of(section):
    rows = re.findall(r"<tr>(.*?)</tr>", section.html, re.DOTALL)
    return [" ".join(html.unescape(re.sub(r"<[^>]*>", " ", row)).split()) for row in rows]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """The settings of a case whose deployed graph has another activation than its source."""
    home = tmp_path_factory.mktemp("converted")
    (home / "inputs").mkdir()
    for index in range(6):
        np.save(home / f"inputs/{index}.npy", normal(1, 3, 16, 16, seed=index))
    source, deployed = saved(segmenter(), home), saved(segmenter(middle="Cos(r)"), home, "deployed.onnx")
    return {"model": source, "inputs": home / "inputs", "deployed": deployed}


def test_a_wrong_graph_is_blamed_and_its_source_is_not(converted):
    result = investigate(**converted)
    rows = rows_of(show.chain(result))
    assert result.stage == "conversion" and rows[1] == "the source graph your source, which is the right side"
    assert rows[2].startswith("the deployed graph, against the source graph wrong")
    (agreement,) = metric_tables(result)["rows"]
    assert agreement.name.startswith("the deployed graph") and agreement.value < 0.9
    page = "".join(part(result).html for part in (show.verdict, show.chain, show.overlay))
    assert "(reference)" not in page and "in the reference" not in page
    explorer = trtlab.explore(result)
    assert (explorer.left.label, explorer.right.label) == ("the source graph (correct)", "the deployed graph")


def test_a_wrong_export_is_blamed_and_pytorch_is_not():
    class Forgetful(torch.nn.Module):
        def forward(self, x):
            return -x if torch.compiler.is_exporting() or torch.jit.is_tracing() else x

    result = investigate(Forgetful().eval(), np.abs(normal(1, 1, 16, 16)) - 0.1)
    rows = rows_of(show.chain(result))
    assert result.decisive.stage == "export" and rows[1] == "PyTorch your source, which is the right side"
    assert rows[2].startswith("the exported graph, against PyTorch wrong")
    assert result.decisive.effects[0].blobs[0].kind == "missing"


def test_against_labels_it_is_the_graph_that_loses(converted, tmp_path):
    right = investigate(converted["model"], converted["inputs"])
    for index in range(6):
        mask = right.tensors[index, "reference"]["y"][0].argmax(0)
        Image.fromarray(mask.astype(np.uint8)).save(tmp_path / f"{index}.png")
    source, graph, *_ = metric_tables(investigate(**converted, labels=tmp_path))["rows"]
    assert (source.name, source.value, source.loss) == ("the source graph (correct)", 1, None)
    assert (graph.name, graph.judgement) == ("the deployed graph", "a real loss")
    assert 0 < graph.loss_interval[0] <= graph.loss <= graph.loss_interval[1]


def test_a_librarys_message_stands_under_the_headline_and_not_in_it():
    said = "Error Code 1: Myelin ([impl.cpp:31] CUDA error 35. Run this.)"
    own = "No output was examined. Run this on a GPU."
    result = Result("", summary=own.replace(". ", f". {said} "), own_words=OwnWords(own))
    assert f'<p class="lead">{own}</p>' in (card := show.verdict(result).html) and f"<dd>{said}</dd>" in card
    assert describe(result).splitlines() == [f"INCOMPLETE: {own}", f"  reason   {said}"]
