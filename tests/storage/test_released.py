"""What programs and stored files of the first release rely on. `stored/` holds what that release wrote."""

import json
from pathlib import Path

import pytest
from graphs import normal, saved, segmenter
from interface import interface
from planted import PlantedRunner

import trtlab
from trtlab.batch.cases import read_jobs
from trtlab.batch.summary import read_batch
from trtlab.storage.plain_json import to_json
from trtlab.storage.store import stored_form

STORED = Path(__file__).parents[1] / "stored"


def holds(now, then):
    """Whether `now` has all that `then` has, and perhaps more keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_every_released_name_and_flag_is_there_and_takes_what_it_took():
    now = interface()
    for name, taken in json.loads((STORED / "released/interface.json").read_text()).items():
        then, added = taken.split(), now[name].split()[len(taken.split()) :]
        assert now[name].split()[: len(then)] == then and all(word.endswith("=") for word in added), name


@pytest.mark.parametrize("folder", ["format-1", "format-1-private", "format-1-batch/right"])
def test_a_format_1_result_opens_whole(folder):
    result, written = trtlab.load(STORED / folder), json.loads((STORED / folder / "result.json").read_text())
    assert holds(stored_form(result), written)
    assert sum(map(len, result.tensors.values())) == len(written["tensors"]) > 0
    assert result.verdict in trtlab.show.verdict(result).html


def test_a_format_1_result_shows_its_pictures_and_a_private_one_keeps_its_quotations_back():
    assert "<img" in trtlab.show.overlay(trtlab.load(STORED / "format-1")).html
    private = trtlab.load(STORED / "format-1-private")
    assert "NonZero" in private.summary and "NonZero" not in private._repr_html_()
    assert "no TensorRT output was examined" in private._repr_html_()


def test_a_format_1_batch_and_its_case_file_open_whole():
    folder = STORED / "format-1-batch"
    batch = read_batch(folder)
    assert holds(to_json(batch), json.loads((folder / "batch.json").read_text()))
    assert [job.folder for job in read_jobs(folder / "cases.yaml")] == [row.folder for row in batch.rows]


def test_a_field_of_the_wrong_type_is_named(tmp_path):
    written = json.loads((STORED / "format-1/result.json").read_text())
    written["links"][0]["state"] = 7
    (tmp_path / "result.json").write_text(json.dumps(written))
    with pytest.raises(trtlab.InputError, match=r"damaged.*links\[0\]\.state"):
        trtlab.load(tmp_path)


def test_every_step_returns_the_same_result(tmp_path):
    case = trtlab.Case.of({"model": saved(segmenter(), tmp_path), "inputs": normal(1, 3, 16, 16)})
    with trtlab.Investigation(case, tmp_path / "out", runner=PlantedRunner()) as lab:
        result = lab.export()
        result.note("Mine.")
        assert lab.finish() is result
    assert (result.verdict, trtlab.load(tmp_path / "out").caveats) == ("rounding", ["Mine."])
