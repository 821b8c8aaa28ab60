"""What is handed over shows no folder of the user's and, if it is private, no name."""

import json
from dataclasses import replace

import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from planted import Plant, PlantedRunner, investigate

import trtlab
from trtlab import show
from trtlab.base.scrub import folders_in, scrub, without_folders
from trtlab.batch.run import run_batch

SECTIONS = ("verdict", "export", "engine", "chain", "shapes", "overlay", "diagnosis", "cure", "ticket")
X = normal(1, 3, 16, 16)
pytestmark = pytest.mark.usefixtures("without_gpu")


def page_of(result):
    return "".join(getattr(show, name)(result).html for name in SECTIONS)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Could not load /far/acme/libp.so.8.", "Could not load …/libp.so.8."),
        ("/far/bin/trtexec --loadInputs=x:/far/acme/x.raw", "…/trtexec --loadInputs=x:…/x.raw"),
        ("<td>/home/ann/acme/samples</td>", "<td>…/samples</td>"),
        (r"D:\Acme Corp\nets\m.onnx and \\server\acme\x.npy", r"…\m.onnx and …\x.npy"),
        ("--layerPrecisions=/encoder/layers.0/Conv:fp32", None),
        ("https://github.com/NVIDIA/TensorRT/issues and ./data/x.npy", None),
    ],
)
def test_paths_are_shortened_and_names_of_nodes_are_not(text, shown):
    assert scrub(text) == (shown or text)


def test_a_cases_own_paths_may_have_spaces_and_lie_on_another_machine():
    case = {
        "via": ["ssh box '/far/acme env/run'"],
        "trtexec": "--plugins='/far/acme co/p'",
        "model_args": {"a": "/x/acme/w"},
    }
    assert "acme" not in without_folders(str(case), folders_in(case))


def test_no_shared_file_shows_a_folder_outside_the_working_one(main, tmp_path, tmp_path_factory):
    far = tmp_path_factory.mktemp("far") / "acme corp"
    far.mkdir()
    np.save(far / "x.npy", X)
    flags = f"--trtexec=trtexec --saveEngine='{far / 'm.engine'}'"
    done = main("run", saved(segmenter(), far), "--input", f"x={far / 'x.npy'}", flags, "--via", far / "python")
    assert done.returncode == 3, done.stderr
    for name in ("report.html", "report.ipynb"):
        text = (tmp_path / "trtlab-out" / name).read_text(encoding="utf-8")
        assert "model.onnx" in text and "acme" not in text and far.parent.name not in text


def test_a_private_page_shows_no_custom_operator(tmp_path):
    for operator in ("AcmeWarp", "Relu"):
        model = graph(f"(float[4] x) => (float[4] y) {{ y = custom.{operator}<acme_gain=7.125>(x) }}")
        result = investigate(saved(model, tmp_path), None, PlantedRunner(Plant(operator, "unsupported")), private=True)
        page = page_of(result)
        assert result.culprits[0].attributes == {"acme_gain": "7.125"} and "a custom operator" in page
        assert not any(word in page for word in (operator, "acme", "7.125"))
        if operator == "AcmeWarp":  # as the first release stored it
            assert operator not in page_of(replace(result, model=replace(result.model, custom_operators=[])))


def test_a_private_page_shows_no_layer_of_the_builder_flags(tmp_path):
    model = segmenter()
    for node in model.graph:
        node.name = f"acme_{node.name}"
    flags = "--fp16 --precisionConstraints=obey --layerPrecisions=acme_Softsign_2:fp32,acme_Conv*:fp32"
    runner = PlantedRunner(Plant("Softsign"))
    result = investigate(saved(model, tmp_path), X, runner, tmp_path / "out", trtexec=flags, fix=True, private=True)
    assert result.reproducer and "acme" not in page_of(result)
    assert [path.name for path in (tmp_path / "out/repro").iterdir() if b"acme" in path.read_bytes()] == []


def test_a_batch_shows_no_private_name_and_no_folder(tmp_path, capsys):
    saved(graph("(float[4] x) => (float[4] y) { y = custom.AcmeWarp(x) }"), tmp_path, "acme.onnx")
    cases = [{"name": "acme-net", "model": "acme.onnx"}, {"name": "acme-lost", "matrix": {"model": ["acme-gone.onnx"]}}]
    public = {"name": "open", "private": False, "matrix": {"model": [str(tmp_path / "far away/gone.onnx")]}}
    (tmp_path / "acme.yaml").write_text(json.dumps({"defaults": {"private": True}, "cases": [*cases, public]}))
    (tmp_path / "before").mkdir()
    named = {"name": "acme-net", "group": "acme-net", "axes": {}, "folder": "acme-net", "verdict": "match"}
    (tmp_path / "before/batch.json").write_text(json.dumps({"rows": [named]}))
    batch = run_batch(tmp_path / "acme.yaml", tmp_path / "out", baseline=tmp_path / "before", report=False)
    assert [row.verdict for row in batch.rows] == ["failure", "error", "error"] and batch.changes[0].kind == "worse"
    assert trtlab.load(tmp_path / "out" / batch.rows[0].folder).name == "acme-net"
    assert "acme-gone.onnx does not exist" in capsys.readouterr().err
    for name in ("index.html", "junit.xml", "batch.json"):
        text = (tmp_path / "out" / name).read_text(encoding="utf-8")
        assert "acme" not in text.lower() and (name == "batch.json" or "far away" not in text)
