import json
from pathlib import Path

import pytest

from trtlab import Case, InputError
from trtlab.base.bundled import NOTEBOOKS
from trtlab.case import SETTINGS
from trtlab.targets.tensorrt.builder_log import messages

MODEL = __file__ + ":build"


def test_papermills_strings_mean_what_they_say():
    case = Case.of(
        {"model": MODEL, "fix": "false", "tf32": "No", "inputs": str((__file__, f"b={__file__}")), "opset": "17"}
    )
    assert (case.fix, case.tf32, case.opset) == (False, False, 17)
    assert [(source.name, source.value) for source in case.inputs] == [(None, __file__), ("b", __file__)]


def test_flag_names_and_trtexec_shapes_round_trip():
    case = Case.of(
        {
            "model": MODEL,
            "min-shapes": "'input:0':1x3x8,b:2",
            "model-arg": ["size=(1, 2)", "mode=same"],
            "dynamic_axes": "x:0,2",
        }
    )
    assert case.min_shapes == {"input:0": (1, 3, 8), "b": (2,)} and case.model_args == {"size": (1, 2), "mode": "same"}
    assert Case.of(case.to_dict()) == case


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"precison": "fp16"}, "Did you mean precision"),
        ({"precision": "int4"}, "fp32, fp16, bf16"),
        ({"atol": -1}, "0 or more"),
        ({"opset": 17.5}, "whole number"),
        ({"fix": "maybe"}, "true or false"),
        ({"max_shapes": "1x3"}, "as trtexec does"),
        ({"target": "iou=99"}, "iou=0.99"),
        ({"inputs": "missing.npy"}, "does not exist"),
        ({"model": __file__}, "names no function"),
        ({"model": None}, "No model"),
    ],
)
def test_bad_settings_name_cause_and_advice(values, words):
    with pytest.raises(InputError, match=words):
        Case.of({"model": MODEL, **values})


def test_the_workbook_and_the_reference_list_every_setting():
    cells = json.loads((NOTEBOOKS / "investigate.ipynb").read_text(encoding="utf-8"))["cells"]
    (parameters,) = [
        "\n" + "".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", [])
    ]
    reference = (Path(__file__).parents[1] / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in SETTINGS if f"\n{name} = " not in parameters or f"`{name}`" not in reference] == []


def test_well_known_warnings_get_a_plain_sentence():
    lines = [
        "[W] Your ONNX model has been generated with INT64 weights",
        "[W] Some tactics do not have sufficient workspace memory",
    ]
    lines += ["[W] TensorRT will only use linear formats for this 3D layer", "[W] Something new", "[V] chatter"]
    meanings = [item.meaning for item in messages("".join(f"[12/25/2026] [TRT] {line}\n" for line in lines))]
    assert [meaning and meaning.split()[0] for meaning in meanings] == ["Harmless", "Costs", "Costs", None]


def test_commands_and_trtexec_files_start_at_the_case_file(tmp_path):
    (tmp_path / "start.sh").touch()
    (tmp_path / "build.log").touch()
    given = {"model": MODEL, "via": ["./start.sh -u", "./start.sh", "ssh box python3"], "trtexec": "build.log"}
    case = Case.of(given, tmp_path)
    assert case.via == (f"{tmp_path}/start.sh -u", f"{tmp_path}/start.sh", "ssh box python3")
    assert case.trtexec == f"{tmp_path}/build.log"
