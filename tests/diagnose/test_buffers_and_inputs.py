"""Buffers that are torn or too large, inputs that are ignored, and where the values differ when nothing fits."""

import numpy as np
import pytest
from graphs import graph, normal, saved
from pipelines import SIDE, network
from planted import NoGpu, compute, found, investigate

import trtlab
from trtlab.report.privacy import anonymous

FRAMES = [{"x": normal(1, 3, SIDE, SIDE, seed=seed)} for seed in range(3)]


def torn(first, second, place):
    return np.append(first.ravel()[:place], second.ravel()[place:]).reshape(first.shape)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("place", [301, 1024, 1500])
def test_an_input_whose_end_is_the_frame_before(tmp_path, seed, place):
    model = network(seed)
    got = [*FRAMES[:2], {"x": torn(FRAMES[2]["x"], FRAMES[1]["x"], place)}]
    observed = [compute(model, [], feeds, True) for feeds in got]
    result = investigate(saved(model, tmp_path), FRAMES, NoGpu(), observed=observed)
    assert (*found(result), result.cause.proof) == ("mismatch", "caller", "stale-buffer", "reproduced")
    assert f"the last {1 - place / FRAMES[0]['x'].size:.0%} of the input" in result.cause.summary


def test_an_output_whose_end_is_the_frame_before(tmp_path):
    observed = [compute(network(0), [], feeds, True) for feeds in FRAMES]
    observed[2] = {"y": torn(observed[2]["y"], observed[1]["y"], 540)}
    result = investigate(saved(network(0), tmp_path), FRAMES, NoGpu(), observed=observed)
    assert found(result)[2] == "stale-buffer" and "last 25% of the output" in result.cause.summary


@pytest.mark.parametrize("rows", [4, 8])
@pytest.mark.parametrize("suffix", [".bin", ".npy", ".txt"])
def test_a_buffer_for_the_largest_batch_is_read_at_its_front(tmp_path, rows, suffix):
    model = saved(graph("(float[N,6] x) => (float[N,6] y) { y = Tanh(x) }"), tmp_path)
    x = normal(2, 6)
    save = {".bin": lambda path, a: a.tofile(path), ".npy": np.save, ".txt": np.savetxt}[suffix]
    for front, verdicts in ((np.tanh(x), ("match", "rounding")), (np.sin(x), ("mismatch",))):
        save(tmp_path / f"y{suffix}", np.vstack([front, normal(rows - 2, 6, seed=1)]))
        result = investigate(model, x, NoGpu(), observed=tmp_path / f"y{suffix}")
        assert result.verdict in verdicts and "larger shape" in " ".join([result.summary, *result.caveats])


def test_only_a_dynamic_output_may_have_a_larger_buffer(tmp_path):
    model = saved(graph("(float[2,6] x) => (float[2,6] y) { y = Tanh(x) }"), tmp_path)
    np.zeros((8, 6), np.float32).tofile(tmp_path / "y.bin")
    with pytest.raises(trtlab.InputError, match="192 bytes"):
        investigate(model, normal(2, 6), NoGpu(), observed=tmp_path / "y.bin")


def attention():
    return graph(
        """(float[2,10,8] tokens, int64[2,10] secret_mask, int64[1] one, float big) => (float[2,10,8] y) {
        keys = Transpose<perm=[0,2,1]>(tokens)  scores = MatMul(tokens, keys)  hidden = Sub(secret_mask, one)
        floats = Cast<to=1>(hidden)  wide = Unsqueeze(floats, one)  bias = Mul(wide, big)  soft = Tanh(scores)
        masked = Add(soft, bias)  weights = Softmax(masked)  y = MatMul(weights, tokens) }""",
        one=np.array([1]),
        big=np.float32(1e4),
    )


PADDED = {"tokens": normal(2, 10, 8), "secret_mask": np.int64(np.arange(10) < [[7], [4]])}


def test_an_ignored_mask_is_named_but_not_on_a_private_page(tmp_path):
    observed = compute(attention(), [], PADDED | {"secret_mask": np.ones((2, 10), np.int64)}, True)
    result = investigate(saved(attention(), tmp_path), PADDED, NoGpu(), observed=observed)
    assert (*found(result), result.cause.proof) == ("mismatch", None, "ignored-input", "reproduced")
    assert "ignores input secret_mask" in result.cause.summary
    assert "secret" not in repr(anonymous(result)) and "input 2" in anonymous(result).cause.summary


@pytest.mark.parametrize(
    ("where", "words"),
    [(PADDED["secret_mask"] == 0, "padded positions"), (np.s_[:, -4:], "last 4"), (np.s_[..., 5], "index 5")],
)
def test_when_nothing_fits_it_is_said_where_the_values_differ(tmp_path, where, words):
    y = compute(attention(), [], PADDED, True)["y"].copy()
    y[where] += normal(2, 10, 8, seed=5)[where]
    result = investigate(saved(attention(), tmp_path), PADDED, NoGpu(), observed=y)
    assert found(result) == ("mismatch", None, "unknown") and words in result.cause.summary
