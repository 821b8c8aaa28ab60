"""Paths and lists of files, as people type them into a notebook."""

import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from planted import investigate

import trtlab
from trtlab.batch.cases import read_jobs


def test_the_form_and_stored_take_a_tilde(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    model = saved(segmenter(), tmp_path)
    form = trtlab.case_form()
    form.entries["model"].value, form.file.value = "~/model.onnx", "~/case.yaml"
    form.save_button.click()
    (job,) = read_jobs(tmp_path / "case.yaml")
    assert (job.base / trtlab.Case.of(job.values, job.base).model).samefile(model) and not list(tmp_path.glob("work/*"))
    result = investigate("~/model.onnx", normal(1, 3, 16, 16), out="~/out")
    assert trtlab.start({"stored": "~/out"}).finish().summary == result.summary
    with pytest.raises(trtlab.InputError, match="ot holds no result.json"):
        trtlab.start({"stored": "~/ot"})


def test_lists_of_npz_files_are_samples_of_a_model_with_several_inputs_and_outputs(tmp_path):
    model = graph("(float[4] a, float[4] b) => (float[4] sum, float[4] gap) { sum = Add(a, b)  gap = Sub(a, b) }")
    inputs, observed = ([tmp_path / f"{role}{index}.npz" for index in range(3)] for role in ("in", "out"))
    for index in range(3):
        a, b = normal(2, 4, seed=index)
        np.savez(inputs[index], a=a, b=b)
        np.savez(observed[index], gap=a - b + (index == 2), sum=a + b)
    result = investigate(saved(model, tmp_path), inputs, observed=observed)
    assert [ratio > 1 for ratio in result.link("observed").ratios] == [False, False, True]
