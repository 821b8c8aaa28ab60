"""Each lesson's demo gives the figures that its text relies on."""

import ast
import functools

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest

import trtlab
from trtlab.base.bundled import NOTEBOOKS
from trtlab.report.view import views_of

pytestmark = pytest.mark.usefixtures("without_gpu")


class Lesson:
    """Runs a notebook's cells in this process. `shown` has what each cell displayed or ended with, by its id."""

    def __init__(self, name):
        cells = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells
        self.text, self.shown = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown"), {}
        self.names = {"In": []}
        for cell in [cell for cell in cells if cell.cell_type == "code"]:
            self._run(cell)
        plt.close("all")

    def _run(self, cell):
        self.names["In"].append(cell.source)
        self.names["display"] = functools.partial(self.shown.__setitem__, cell.id)
        tree = ast.parse(cell.source)
        last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, cell.id, "exec"), self.names)
        if last and (value := eval(ast.unparse(last), self.names)) is not None:
            self.shown[cell.id] = value

    def says(self, *phrases):
        return all(phrase in self.text for phrase in phrases)


def test_accuracy_shows_a_real_int8_engine_and_its_dark_calibration():
    lesson = Lesson("accuracy")
    result = lesson.names["lab"].result
    assert lesson.says("falls from 95 to 20", "ends at 0.25", "back at 95 or more")
    assert [round(100 * result.dataset.values[key]) for key in ("reference", "observed")] == [95, 20]
    ranges = {item.tensor: item.limit for item in result.quantization.ranges}
    assert result.cause.id == "calibration" and ranges["image"] == pytest.approx(0.25, abs=0.005)
    assert max(value for name, value in result.quantization.values.items() if "these inputs" in name) >= 0.95
    # The recording follows the cache's scales, which outputs in float would not.
    assert result.quantization.engine < 0.02 < 0.5 < result.quantization.own


def test_lost_boxes_loses_a_coin_that_a_healthy_engine_keeps():
    lesson = Lesson("lost_boxes")
    result = lesson.names["lab"].result
    boxes, mask = views_of(result)
    ((kind, before, after),) = lesson.shown["lost_boxes-6"]
    assert lesson.says("one of the 19 coins is lost", "falls by 0.03", "moves no score by 0.001", "no coin appears")
    assert (kind, round(before - after, 2), len(boxes.boxes("reference", 0))) == ("lost", 0.03, 19)
    assert 0.9 < result.dataset.values["observed"] < 1 and "F1" in lesson.shown["lost_boxes-10"].html
    assert (boxes.class_name(0), mask.class_name(0)) == ("coin", "class 0")
    explorer = lesson.shown["lost_boxes-8"]
    explorer.threshold.value = explorer.threshold.min
    assert "1 new" in explorer.boxes.value

    healthy = trtlab.start({"postprocess": "objects.py:boxes"}, demo="unet-healthy").finish()
    coins = healthy.samples.index("coins.png")
    right, got = (healthy.tensors[coins, key]["postprocess:scores"] for key in ("reference", "observed"))
    assert np.abs(got - right).max() < 0.001


def test_export_spells_one_module_in_two_ways():
    shown = Lesson("export").shown
    assert [node.op for node in shown["lesson-export-6"]] == ["GroupNormalization"]
    assert shown["lesson-export-8"].state == "match"
    ops = {node.op for node in shown["lesson-export-10"]}
    assert "InstanceNormalization" in ops and "GroupNormalization" not in ops


def test_engine_fuses_nodes_and_names_the_wrong_kernel():
    lesson = Lesson("engine")
    shown = lesson.shown
    assert any(len(layer.nodes) > 1 for layer in shown["lesson-engine-4"])
    assert any(not layer.nodes for layer in shown["lesson-engine-4"])
    ((name, nodes),), (alone,) = shown["lesson-engine-6"].items(), shown["lesson-engine-8"]
    assert lesson.says("`Inor`", "a layer to itself") and "Inor" in name and "Inor" in alone.name and len(nodes) == 1
    assert "FP16" in {layer.precision for layer in shown["lesson-engine-10"]}


def test_inference_fails_allclose_on_a_healthy_engine_and_sees_a_fault():
    shown = Lesson("inference").shown
    assert not shown["lesson-inference-4"] and shown["lesson-inference-6"].state == "rounding"
    assert shown["lesson-inference-8"]["1.00% too large"] == {"as given": "outside", "in BF16": "rounding"}
    assert shown["lesson-inference-10"].ratio > 100


def test_overlay_changes_pixels_that_the_model_was_sure_of():
    lesson = Lesson("overlay")
    margins = lesson.names["margin"][lesson.names["changed"]]
    assert lesson.says("274 changed pixels had a margin of over 2", "it counts none")
    assert len(margins) == 274 and np.median(margins) > 2 and "near-tie" not in lesson.shown["lesson-overlay-8"].html


def test_diagnose_finds_only_the_norm_wrong_alone():
    names = Lesson("diagnose").names
    assert names["names"][1] == "norm" and [ratio > 1 for ratio in names["whole"]] == [False, True, True, True, True]
    assert [ratio > 1 for ratio in names["alone"]] == [False, True, False, False, False]
    assert [culprit.module for culprit in names["lab"].result.culprits] == ["norm"]


def test_wrong_mask_rules_out_each_guess_but_sixteen_groups():
    shown = {key.rpartition("-")[2]: value for key, value in Lesson("wrong_mask").shown.items()}
    assert [backend for backend, state in shown["6"].items() if state != "match"] == ["observed"]
    assert {shown["8"], *shown["10"].values()} == {"outside"} and shown["12"][0].op == "GroupNormalization"
    assert [groups for groups, state in shown["16"].items() if state != "outside"] == [16]
    assert not shown["18"].verified and not shown["18"].rejected
