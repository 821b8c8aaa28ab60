import json

import numpy as np
import pytest
from graphs import normal, saved, segmenter
from planted import NoGpu, Plant, PlantedRunner, compute, found, investigate, plan_of

from trtlab import Case, InputError, Investigation
from trtlab.formats.plan import parse_plan

X = normal(1, 3, 16, 16)


def with_engine(tmp_path, built_from, runner=None, **settings):
    (tmp_path / "model.engine").write_bytes(plan_of(built_from))
    return investigate(saved(segmenter(), tmp_path), X, runner, engine=tmp_path / "model.engine", **settings)


def test_an_engine_of_this_model_is_right(tmp_path):
    assert with_engine(tmp_path, segmenter()).link("engine-file").state == "rounding"


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (segmenter(seed=9), "other weights than"),
        (segmenter(classes=5), "shape"),
    ],
)
def test_an_engine_of_another_model_is_stale(tmp_path, other, words):
    result = with_engine(tmp_path, other)
    assert found(result)[1:] == ("engine-file", "stale-engine") and words in result.cause.summary


def test_an_engine_with_the_same_weights_is_stale_only_once_its_flags_are_known(tmp_path):
    result = with_engine(tmp_path, segmenter(middle="Tanh(r)"))
    assert (result.cause.id, result.cause.proof) == ("unknown", "suspected") and "--trtexec" in result.cause.summary
    result = with_engine(tmp_path, segmenter(middle="Tanh(r)"), trtexec="--stronglyTyped")
    assert result.cause.id == "stale-engine" and "another graph" in result.cause.summary


def test_an_engine_that_cannot_load_here_is_explained(tmp_path):
    result = with_engine(tmp_path, segmenter(), NoGpu())
    assert result.verdict == "incomplete" and "TensorRT 10.1.0.0" in result.summary


def test_an_ultralytics_wrapper_is_taken_off(tmp_path):
    plan, meta = b"vtrt".ljust(24, b"\0") + bytes([1, 6, 1, 120]) + bytes(20), json.dumps({"stride": 32}).encode()
    parsed = parse_plan(len(meta).to_bytes(4, "little") + meta + plan, tmp_path)
    assert (parsed.data, parsed.describe()) == (plan, "TensorRT-RTX 1.6.1.120, wrapped by Ultralytics")


def study(tmp_path, runner=None, infer=None):
    with Investigation(
        Case.of({"model": saved(segmenter(), tmp_path), "inputs": X}), runner=runner or PlantedRunner()
    ) as lab:
        return lab.compare_saved(infer)


def test_saving_that_changes_nothing_is_cleared(tmp_path):
    result = study(tmp_path, infer=lambda feeds: compute(segmenter(), [], feeds, True))
    assert result.cause is None and {len(series.scores) for series in result.series.values()} == {8}
    assert "<img" in result._repr_html_()


def test_a_fault_after_loading_is_serialization(tmp_path):
    assert study(tmp_path, PlantedRunner(after_loading=[Plant("Softsign")])).cause.id == "serialization"


@pytest.mark.parametrize(
    ("habit", "words"), [("shared", "own buffer"), ("late", "call before"), ("unfilled", "not filled")]
)
def test_a_b_a_shows_the_users_buffer_faults(tmp_path, habit, words):
    buffer, calls = np.zeros((1, 3, 16, 16), np.float32), []

    def infer(feeds):
        calls.append(feeds)
        used = {"shared": calls[-1], "late": calls[max(0, len(calls) - 2)], "unfilled": calls[0]}[habit]
        buffer[:] = compute(segmenter(), [], used, True)["y"]
        return buffer if habit == "shared" else buffer.copy()

    cause = study(tmp_path, infer=infer).cause
    assert cause.id == "stale-buffer" and words in cause.summary


def test_the_shape_sweep_covers_ends_odd_sizes_and_batches(tmp_path):
    result = investigate(
        saved(segmenter(("N", 3, "H", "W")), tmp_path), X, min_shapes="x:1x3x8x8", max_shapes="x:3x3x24x24"
    )
    assert {tuple(trial.shapes["x"]) for trial in result.shape_trials} >= {
        (1, 3, 8, 8),
        (3, 3, 24, 24),
        (1, 3, 17, 17),
        (2, 3, 16, 16),
    }
    assert (
        all(trial.rows_agree for trial in result.shape_trials if trial.shapes["x"][0] > 1)
        and result.verdict == "rounding"
    )


def test_an_input_outside_the_profile_is_refused_clearly(tmp_path):
    with pytest.raises(InputError, match="1x3x16x16, outside the engine's profile of 1x3x8x8 to 1x3x12x12"):
        investigate(saved(segmenter(("N", 3, "H", "W")), tmp_path), X, min_shapes="x:1x3x8x8", max_shapes="x:1x3x12x12")
