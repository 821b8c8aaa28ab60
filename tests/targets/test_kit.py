"""The kit, and a result that one brought back from TensorRT 8.6.0 on an H100."""

import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from graphs import graph, normal, saved, scattering, segmenter
from planted import found

import trtlab
from trtlab import InputError
from trtlab.base.bundled import DATA
from trtlab.formats.onnx_digest import model_digest

RECORDED = DATA / "recorded/scatter-kit/kit-result.npz"
X = normal(6, 8)


def test_a_kits_result_names_the_culprit_with_no_gpu(tmp_path):
    result = trtlab.investigate(saved(scattering(), tmp_path), X, observed=RECORDED, fix=True)
    assert (*found(result), result.cause.proof) == ("mismatch", "tensorrt", "operator", "reproduced")
    assert [culprit.op for culprit in result.culprits] == ["ScatterND"]
    assert result.labels["tensorrt"] == "TensorRT 8.6.0 (recorded by the kit)"
    assert result.environment["Python"].startswith("3.8") and "H100" in result.environment["GPU"]
    assert "no reduction" in result.fix.summary and not result.fix.verified


def test_a_result_of_another_model_or_input_is_refused(tmp_path):
    with pytest.raises(InputError, match="other inputs"):
        trtlab.investigate(saved(scattering(), tmp_path), X + 1, observed=RECORDED)
    with pytest.raises(InputError, match="another model"):
        trtlab.investigate(saved(segmenter(), tmp_path), normal(1, 3, 16, 16), observed=RECORDED)


@pytest.mark.parametrize(
    ("flags", "words"), [("--fp16", "built in FP32"), ("--onnx=m --directIO", "other builder flags")]
)
def test_a_result_of_another_build_is_refused(tmp_path, flags, words):
    with pytest.raises(InputError, match=words):
        trtlab.investigate(saved(scattering(), tmp_path), X, observed=RECORDED, trtexec=flags)


def test_models_that_differ_only_in_a_constant_are_told_apart():
    text = "(float[1] x) => (float[1] y) {{ c = Constant<value=float[1] {{{}}}>()  y = Add(x, c) }}"
    assert model_digest(graph(text.format(1))) != model_digest(graph(text.format(2)))


def test_a_result_that_was_copied_in_part_is_refused(tmp_path):
    (tmp_path / "kit-result.npz").write_bytes(RECORDED.read_bytes()[:5000])
    with pytest.raises(InputError, match="kit-result.npz"):
        trtlab.investigate(saved(scattering(), tmp_path), X, observed=tmp_path / "kit-result.npz")


def test_the_kit_says_when_it_cannot_run_and_overwrites_nothing(tmp_path, main, without_gpu):
    np.save(tmp_path / "x.npy", X)
    packed = main("kit", saved(scattering(), tmp_path), "--input", "x.npy", "--trtexec=--fp16", "--private")
    assert packed.stdout.endswith("model.onnx --input x.npy --private --observed kit-result.npz\n")
    assert {"__main__.py", "agent.py", "job.json"} <= set(zipfile.ZipFile(tmp_path / "kit.zip").namelist())

    def run():
        return subprocess.run([sys.executable, "kit.zip"], cwd=tmp_path, capture_output=True, text=True, timeout=120)

    done = run()
    assert done.returncode == 2 and "no NVIDIA GPU" in done.stdout and not list(tmp_path.glob("*.npz"))
    shutil.copyfile(RECORDED, tmp_path / "kit-result.npz")
    assert "is not overwritten" in run().stdout
    assert main("kit", "model.onnx", "--input", "x.npy", "--out", "x.npy").returncode == 2
