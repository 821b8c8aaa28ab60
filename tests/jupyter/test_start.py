"""A notebook's settings and messages, and the help of the command line."""

import html
import shlex
from xml.etree import ElementTree

import nbformat
import pytest
from graphs import saved, segmenter

import trtlab
from trtlab import InputError, case
from trtlab.base.bundled import NOTEBOOKS
from trtlab.batch.index import junit_xml
from trtlab.batch.summary import Batch, Row
from trtlab.cli import flags, main
from trtlab.cli.parser import parse
from trtlab.jupyter.settings import HEADER
from trtlab.report.html import NOT_IN_PAGE
from trtlab.report.wording import as_settings

START = "import trtlab\nlab = trtlab.start(globals())"
SETTINGS = f"{HEADER}\nmodel = 'model.onnx'\nname = None\ninputs = None\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs cells as a kernel does, and returns the case."""
    monkeypatch.chdir(tmp_path)
    saved(segmenter(), tmp_path)
    namespace = {"In": [""]}

    def run(*cells):
        for cell in cells:
            namespace["In"].append(cell)
            exec(cell, namespace)
        return namespace["lab"].case.to_dict()

    return run


def test_every_notebook_marks_its_settings():
    for path in NOTEBOOKS.glob("*.ipynb"):
        (cell,) = [cell for cell in nbformat.read(path, 4).cells if "parameters" in cell.metadata.get("tags", [])]
        assert cell.source.startswith(HEADER), path.name


def test_other_variables_are_no_settings(run, capsys):
    mine = "import typing\nfor name in 'ab': pass\nseed, target = 3, [1]"
    assert run(SETTINGS + "p = 'fp16'\nprecision = p", mine, START) == {
        "model": "model.onnx",
        "precision": "fp16",
    }
    assert "variable named name" in capsys.readouterr().err
    assert run(SETTINGS, START) == {"model": "model.onnx"}
    assert run(SETTINGS, "# Parameters\nseed = 4\nPAPERMILL_OUTPUT_PATH = 'a.ipynb'", mine, START)["seed"] == 4


def test_a_model_may_be_made_in_a_later_cell(run):
    assert run(f"{HEADER}\nmodel = None", "model = 'model' + '.onnx'", START) == {"model": "model.onnx"}


def test_a_notebook_without_the_header_is_told_which_line_to_add(run):
    settings = "model = 'model.onnx'\nprecision = 'fp16'"
    with pytest.raises(InputError, match=f"Make `{HEADER}` the first line"):
        run(settings, START)
    assert run(f"{HEADER}\n{settings}", START) == {"model": "model.onnx", "precision": "fp16"}


def test_a_misspelt_setting_is_not_ignored(run):
    with pytest.raises(InputError, match="Did you mean precision"):
        run(SETTINGS + "precison = 'fp16'", START)


def test_after_an_error_the_previous_model_is_gone(run):
    assert run(SETTINGS, f"{START}\nother = trtlab.start(globals())") == {"model": "model.onnx"}
    with pytest.raises(InputError, match="does not exist"):
        run(SETTINGS.replace("model.onnx", "other.onnx"), START)
    with pytest.raises(InputError, match="did not finish"):
        run("lab.finish()")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Add --input x=FILE.", 'Add `inputs="x=FILE"`.'),
        (
            "Try --precision fp32 --no-tf32, or --fix again.",
            'Try `precision="fp32"` `tf32=False`, or `fix=True` again.',
        ),
        ("Raise --time-limit or choose another --out.", "Raise `time_limit` or choose another `out`."),
        ("Run trtexec with --dumpOutput --workspace=5, or `trtlab run --out`.", None),
        ("<pre>polygraphy run --atol 0.1</pre>", None),
    ],
)
def test_a_notebook_advises_settings(text, shown):
    assert as_settings(text) == (shown or text)


def test_in_a_notebook_a_result_advises_settings_and_an_empty_section_says_why(monkeypatch):
    result = trtlab.Result("m", "mismatch", "tensorrt")
    assert "--fix" in result._repr_html_() and trtlab.show.shapes(result)._repr_html_() == ""
    monkeypatch.setattr("trtlab.report.html.in_notebook", lambda: True)
    assert "fix=True" in result._repr_html_() and "--fix" not in result._repr_html_()
    assert trtlab.show.shapes(result)._repr_html_().startswith(f"<div {NOT_IN_PAGE}>")


def test_an_unknown_demo_is_named():
    with pytest.raises(InputError, match="Choose from unet-healthy"):
        trtlab.start({}, demo="unet")


def test_the_form_escapes_its_errors_clears_them_and_quotes_its_command(run, tmp_path):
    form, said = trtlab.case_form(), []
    form.entries["model"].value, form.file.value = "<b>.onnx", "my case's.yaml"
    form.run_button.click()
    assert "&lt;b&gt;.onnx does not exist" in form.message.value
    form.entries["model"].value = "model.onnx"
    form.message.observe(lambda change: said.append(change.new), "value")
    form.save_button.click()
    command = html.unescape(said[-1]).splitlines()[-1].removesuffix("</div>")
    assert "Working" in said[0] and shlex.split(command)[2] == str(tmp_path / "my case's.yaml")


def test_the_form_gives_no_setting_for_a_checkbox_that_was_left_alone():
    form = trtlab.case_form()
    form.entries["fix"].value = True
    assert case.parse_settings(form.values()) == {"fix": True}


def test_help_has_groups_and_takes_a_setting_that_they_lack(capsys, monkeypatch):
    monkeypatch.delitem(flags.GROUPS["the search and the fix"], "time_limit")
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    text = capsys.readouterr().out
    assert "more settings:\n  --time-limit LIMIT" in text and "which TensorRT:\n  --via COMMAND" in text
    assert all(flags.flag(name) in text for name in list(case.SETTINGS)[1:]) and " X " not in text


def test_a_value_may_begin_with_a_dash():
    options = parse(["run", "m.onnx", "--trtexec", "--fp16", "--image-mean", "-.5,0,1", "--threshold", "-1e-3"])
    assert (options.trtexec, options.image_mean, options.threshold) == ("--fp16", "-.5,0,1", "-1e-3")
    assert parse(["lab", "--jupyter-arg", "--port=9000", "--no-start"]).jupyter_arg == ["--port=9000"]
    with pytest.raises(InputError, match="one pair of quotes"):
        parse(["run", "m.onnx", "--trtexec", "--fp16", "--noTF32"])


def test_junit_has_the_reason_as_text():
    row = Row("a", "a", {}, "a", "mismatch", "1 < 2\x00", "tensorrt", "operator", "Resize")
    failure = ElementTree.fromstring(junit_xml(Batch([row]), "t", [])).find(".//failure")
    assert failure.text == "mismatch: 1 < 2 \nStage: tensorrt\nCause: operator\nCulprit: Resize"
