"""A cause is named only for an output that tells it from its rivals."""

import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from planted import NoGpu, compute, found, investigate

X = normal(1, 3, 16, 16)


def is_proved(result):
    return result.cause.proof != "suspected"


@pytest.mark.parametrize("to", ["float", "int32", "int64"])
@pytest.mark.parametrize("filled", [np.s_[:], np.s_[..., 10:, 4:9]], ids=["whole", "blob"])
def test_an_empty_mask_that_is_filled_is_no_misread_type(tmp_path, to, filled):
    number = {"float": 1, "int32": 6, "int64": 7}[to]
    model = graph(
        f"(float[1,3,16,16] x) => ({to}[1,3,16,16] y) <float t = {{9}}>{{ m = Greater(x, t) y = Cast<to={number}>(m) }}"
    )
    mask = np.zeros(X.shape, to.replace("float", "float32"))
    mask[filled] = 1
    result = investigate(saved(model, tmp_path), X, NoGpu(), observed=mask)
    assert result.verdict == "mismatch" and result.cause.id != "output-dtype" and not is_proved(result)


def test_a_mask_of_floats_that_is_read_as_integers_is_still_proved(tmp_path):
    model = graph(
        "(float[1,3,16,16] x) => (float[1,3,16,16] y) <float t = {0}> { m = Greater(x, t) y = Cast<to=1>(m) }"
    )
    misread = (X > 0).astype(np.float32).view(np.int32).astype(np.float32)
    result = investigate(saved(model, tmp_path), X, NoGpu(), observed=misread)
    assert result.cause.id == "output-dtype" and is_proved(result)


def labeller(tmp_path, dtype):
    cast = "y = Cast<to=6>(a)" if dtype == "int32" else "y = Identity(a)"
    text = f"(float[1,3,16,16] x) => ({dtype}[1,16,16] y) {{ a = ArgMax<axis=1, keepdims=0>(x) {cast} }}"
    return saved(graph(text), tmp_path)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("form", ["npy", "txt"])
def test_class_indices_that_are_read_as_floats(tmp_path, dtype, form):
    misread = X.argmax(1).astype(dtype).reshape(-1).view(np.float32)[:256]
    path = tmp_path / f"y.{form}"
    np.save(path, misread) if form == "npy" else np.savetxt(path, misread, "%g")
    result = investigate(labeller(tmp_path, dtype), X, NoGpu(), observed=str(path))
    assert found(result) == ("mismatch", "caller", "output-dtype") and is_proved(result)
    assert f"wrote {dtype}, and its bytes were read as float32" in result.cause.summary


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_class_indices_that_are_dumped_as_floats(tmp_path, dtype):
    X.argmax(1).astype(np.float32).tofile(tmp_path / "y.bin")
    result = investigate(labeller(tmp_path, dtype), X, NoGpu(), observed=str(tmp_path / "y.bin"))
    assert (result.verdict, result.cause.id) == ("mismatch", "output-dtype") and is_proved(result)
    assert "float32" in result.cause.summary


@pytest.mark.parametrize(("filler", "proves"), [(np.nan, False), (np.inf, False), (0, True)])
def test_a_tail_that_an_overflow_could_give_proves_no_unwritten_buffer(tmp_path, filler, proves):
    outputs = compute(segmenter(), [], {"x": X}, False)["y"]
    outputs.reshape(-1)[outputs.size * 5 // 8 :] = filler
    result = investigate(saved(segmenter(), tmp_path), X, NoGpu(), observed=outputs)
    assert (result.verdict, result.cause.id, is_proved(result)) == ("mismatch", "stale-buffer", proves)


def test_zeros_on_an_exact_input_are_a_mismatch_before_any_diagnosis(tmp_path):
    zeros = np.zeros_like(compute(segmenter(), [], {"x": X}, False)["y"])
    result = investigate(saved(segmenter(), tmp_path), X, NoGpu(), observed=zeros, time_limit=0)
    assert result.verdict == "mismatch"
