import ml_dtypes
import numpy as np
import pytest
from graphs import graph, normal, overflowing, saved, segmenter
from PIL import Image
from planted import NoGpu, Plant, compute, found, investigate
from scipy.special import expit, softmax

from trtlab import InputError

MEAN, STD = (np.array(values, np.float32).reshape(3, 1, 1) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))


def reread(array, dtype):
    """The array's bytes in a zeroed buffer of as many `dtype` values."""
    size = array.size * np.dtype(dtype).itemsize
    return np.frombuffer(array.tobytes()[:size].ljust(size, b"\0"), dtype).reshape(array.shape)


def hwc(x):
    return x.transpose(0, 2, 3, 1).reshape(x.shape)


def zeroed_from(y, start):
    return np.concatenate([y.reshape(-1)[:start], np.zeros(y.size - start, y.dtype)]).reshape(y.shape)


# Each takes the network and the right input, and gives what the user would record.
MISTAKES = {
    "bgr": ("channel-order", lambda net, x: net(x[:, ::-1])),
    "0-255": ("input-scale", lambda net, x: net(x * 255)),
    "normalised": ("input-scale", lambda net, x: net((x - MEAN) / STD)),
    "-1 to 1": ("input-scale", lambda net, x: net(2 * x - 1)),
    "bgr and 0-255": ("channel-order", lambda net, x: net(x[:, ::-1] * 255)),
    "bgr, 0-255 and hwc": ("channel-order", lambda net, x: net(hwc(x[:, ::-1] * 255))),
    "bgr and not normalised": ("channel-order", lambda net, x: net((x * STD + MEAN)[:, ::-1])),
    "a second sigmoid": ("output-activation", lambda net, x: expit(net(x))),
    "a second softmax": ("output-activation", lambda net, x: softmax(net(x), 1)),
    "the first row alone": ("stale-buffer", lambda net, x: net(x)[:1]),
    "hwc": ("input-layout", lambda net, x: net(hwc(x))),
    "fortran": ("input-layout", lambda net, x: net(x.ravel("F").reshape(x.shape))),
    "upside down": ("input-layout", lambda net, x: net(x[:, :, ::-1])),
    "transposed": ("input-layout", lambda net, x: net(x.swapaxes(2, 3).reshape(x.shape))),
    "fp16 input": ("input-dtype", lambda net, x: net(reread(x.astype(np.float16), np.float32))),
    "float64 input": ("input-dtype", lambda net, x: net(reread(x.astype(np.float64), np.float32))),
    "output as hwc": ("output-layout", lambda net, x: (y := net(x)).reshape(hwc_shape(y)).transpose(0, 3, 1, 2)),
    "output saved as hwc": ("output-layout", lambda net, x: net(x).transpose(0, 2, 3, 1)),
    "fp16 output as fp32": ("output-dtype", lambda net, x: reread(net(x).astype(np.float16), np.float32)),
    "fp32 output as fp16": ("output-dtype", lambda net, x: reread(net(x), np.float16)),
    "zeros": ("stale-buffer", lambda net, x: net(x) * 0),
    "a quarter copied back": ("stale-buffer", lambda net, x: zeroed_from(y := net(x), y.size // 4)),
    "one batch row": ("stale-buffer", lambda net, x: zeroed_from(y := net(x), y[0].size)),
    "one batch row in": ("stale-buffer", lambda net, x: net(zeroed_from(x, x[0].size))),
}


def hwc_shape(y):
    return (y.shape[0], *y.shape[2:], y.shape[1])


def scene(seed, folder):
    random = np.random.default_rng(seed)
    shape = (int(random.integers(2, 4)), 3, *map(int, random.integers(8, 20, 2)))
    model = segmenter(
        shape, int(random.integers(2, 5)), str(random.choice(["Tanh(r)", "Softsign(r)", "Sigmoid(r)"])), seed
    )
    return (
        saved(model, folder),
        random.random(shape, np.float32),
        lambda x: compute(model, [], {"x": np.ascontiguousarray(x)}, True)["y"],
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_gets_its_name_back(tmp_path, mistake, seed):
    (path, x, net), (name, make) = scene(seed, tmp_path), MISTAKES[mistake]
    result = investigate(path, x, NoGpu(), observed=make(net, x))
    assert (*found(result), result.cause.proof) == ("mismatch", "caller", name, "reproduced")
    assert set(result.cause.correction) == {"Python", "C++"}


@pytest.mark.parametrize("seed", range(4))
def test_healthy_outputs_and_plain_noise_get_no_name(tmp_path, seed):
    path, x, net = scene(seed, tmp_path)
    y = net(x)
    assert found(investigate(path, x, NoGpu(), observed=y)) == ("rounding", None, "tf32")
    noisy = y + normal(*y.shape, seed=seed, scale=0.05) if seed % 2 else normal(*y.shape, seed=seed)
    assert found(investigate(path, x, NoGpu(), observed=noisy)) == ("mismatch", None, "unknown")


PAIR = "(float[2,6] a, float[2,6] b) => (float[2,6] p, float[2,6] q) { t = Tanh(a)  p = Sub(t, b)  q = Mul(t, b) }"


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_swapped_bindings(tmp_path, side):
    model, a, b = graph(PAIR), normal(2, 6), normal(2, 6, seed=1)
    got = compute(model, [], {"a": b, "b": a} if side == "inputs" else {"a": a, "b": b}, True)
    observed = got if side == "inputs" else {"p": got["q"], "q": got["p"]}
    assert investigate(saved(model, tmp_path), {"a": a, "b": b}, NoGpu(), observed=observed).cause.id == "binding-order"


def test_a_missing_output_is_never_a_pass(tmp_path):
    model, feeds = graph(PAIR), {"a": normal(2, 6), "b": normal(2, 6, seed=1)}
    result = investigate(saved(model, tmp_path), feeds, observed={"p": compute(model, [], feeds, True)["p"]})
    assert result.verdict == "incomplete" and "lack 1" in result.summary


def test_a_tuple_of_alike_outputs_pairs_in_order(tmp_path):
    model, feeds = graph(PAIR), {"a": normal(2, 6), "b": normal(2, 6, seed=1)}
    observed = tuple(compute(model, [], feeds, True).values())
    assert investigate(saved(model, tmp_path), feeds, NoGpu(), observed=observed).verdict == "match"


@pytest.mark.parametrize("seed", range(8))
def test_one_wrong_score_proves_no_cause(tmp_path, seed):
    model = graph(
        "(float[1,3,8,8] x, float[1,3,8,8] w) => (float[1,1,1,1] y) { y = Conv(x, w) }", w=normal(1, 3, 8, 8, scale=0.1)
    )
    x = np.random.default_rng(seed).random((1, 3, 8, 8), np.float32)
    observed = compute(model, [], {"x": x}, True)["y"] + np.float32(0.3)
    result = investigate(saved(model, tmp_path), x, NoGpu(), observed=observed)
    assert (result.verdict, result.stage, result.cause.proof) == ("mismatch", None, "suspected")


@pytest.mark.parametrize(
    ("right", "computed", "op"),
    [
        ('y = Pad<mode="reflect">(t, p)', "y = Pad(t, p)", "Pad"),
        ("y = Clip(t, zero, one)", "y = Relu(t)", "Clip"),
        ("y = LeakyRelu<alpha=0.1>(t)", "y = Relu(t)", "LeakyRelu"),
        (
            "y = MaxPool<kernel_shape=[2], pads=[0,1]>(t)",
            "q = Pad(t, p1)  y = MaxPool<kernel_shape=[2]>(q)",
            "MaxPool",
        ),
        (
            'y = Resize<mode="linear">(t, "", scales)',
            'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(t, "", scales)',
            "Resize",
        ),
    ],
)
def test_a_variant_of_an_operator_is_not_blamed_on_the_caller(tmp_path, right, computed, op):
    constants = "int64[6] p = {0,0,0,0,0,8}, int64[6] p1 = {0,0,0,0,0,1}, float zero = {0}, float one = {1}"
    head = f"(float[1,9,40] x) => (float[1,9,?] y) <{constants}, float[3] scales = {{1,1,1.6}}>"
    models = [graph(f"{head} {{ t = Neg(x)  {tail} }}") for tail in (right, computed)]
    x = normal(1, 9, 40)
    result = investigate(saved(models[0], tmp_path), x, NoGpu(), observed=compute(models[1], [], {"x": x}, True))
    assert (*found(result), result.culprits[0].op) == ("mismatch", "tensorrt", "operator", op)


def test_zeros_from_an_overflow_inside_a_norm_are_no_stale_buffer(tmp_path):
    model = graph(
        """(float[2,64] x) => (float[2,64] y) <int64[1] axes = {1}, float least = {0.001}>
        { n = ReduceL2(x, axes)  c = Clip(n, least)  y = Div(x, c) }"""
    )
    x = normal(2, 64, scale=100)
    result = investigate(saved(model, tmp_path), x, NoGpu(), observed=x * 0, precision="fp16")
    assert (*found(result), result.culprits[0].op) == ("mismatch", "tensorrt", "range", "ReduceL2")


def test_outputs_one_sample_late_are_a_stale_buffer(tmp_path):
    model, samples = segmenter(), [{"x": normal(1, 3, 16, 16, seed=seed)} for seed in range(3)]
    late = [compute(model, [], samples[max(0, index - 1)], True) for index in range(3)]
    assert found(investigate(saved(model, tmp_path), samples, NoGpu(), observed=late)) == (
        "mismatch",
        "caller",
        "stale-buffer",
    )


def test_an_operator_fault_is_replayed_without_a_gpu(tmp_path):
    pool = "AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>"
    model, x = (
        graph(f"(float[1,3,16,16] x) => (float[1,3,8,8] y) {{ t = Exp(x)  p = {pool}(t)  y = Tanh(p) }}"),
        normal(1, 3, 16, 16),
    )
    observed = compute(model, [Plant("AveragePool", "overhang")], {"x": x}, True)
    result = investigate(saved(model, tmp_path), x, NoGpu(), observed=observed, fix=True)
    assert found(result) == ("mismatch", "tensorrt", "operator") and result.culprits[0].op == "AveragePool"
    assert result.fix.file and not result.fix.verified and "no GPU" in result.fix.checks[-1]


def test_overflow_is_replayed_without_a_gpu(tmp_path):
    x = normal(1, 3, 16, 16).astype(np.float16)
    result = investigate(
        saved(overflowing(), tmp_path), x, NoGpu(), observed=compute(overflowing(), [], {"x": x}, True), fix=True
    )
    assert found(result) == ("mismatch", "tensorrt", "range") and not result.fix.verified
    assert result.fix.fp32_nodes == ["Mul_2", "ReduceMean_3", "Sqrt_4"]


def test_a_known_pattern_warns_and_leaves_the_verdict_alone(tmp_path):
    result = investigate(
        saved(graph("(float[4,4] x) => (float[4,4] y) { y = Trilu(x) }"), tmp_path), normal(4, 4), NoGpu()
    )
    assert result.verdict == "incomplete" and [(item.op, item.proof) for item in result.hazards] == [
        ("Trilu", "suspected")
    ]


def test_outputs_that_all_hold_the_last_sample_need_a_copy(tmp_path):
    model, samples = segmenter(), [{"x": normal(1, 3, 16, 16, seed=seed)} for seed in range(3)]
    result = investigate(saved(model, tmp_path), samples, NoGpu(), observed=[compute(model, [], samples[-1], True)] * 3)
    assert ".copy()" in result.cause.correction["Python"]
    assert "2 of the 3 samples are outside the band" in result.summary


@pytest.mark.parametrize(
    ("mistake", "held"),
    [("fortran", np.asfortranarray), ("hwc", lambda x: np.ascontiguousarray(x.transpose(0, 2, 3, 1)))],
)
def test_the_correction_of_a_memory_order_works(tmp_path, mistake, held):
    path, x, net = scene(0, tmp_path)
    names = {"np": np, "x": held(x)}
    exec(investigate(path, x, NoGpu(), observed=MISTAKES[mistake][1](net, x)).cause.correction["Python"], names)
    assert names["x"].tobytes("A") == x.tobytes()


def test_outputs_without_their_input_or_after_argmax_are_refused(tmp_path):
    path, x, net = scene(0, tmp_path)
    with pytest.raises(InputError, match="Add --input"):
        investigate(path, None, NoGpu(), observed=net(x))
    with pytest.raises(InputError, match="before argmax"):
        investigate(path, x, NoGpu(), observed=net(x).argmax(1))


@pytest.mark.parametrize(
    ("side", "prepare", "settings", "verdict", "words"),
    [
        (32, lambda x: x[..., ::2, ::2], {}, "incomplete", "resized"),
        (16, lambda x: (x - MEAN) / STD, {}, "incomplete", "--image-mean 0.485,0.456,0.406 --image-std 0.229,"),
        (16, lambda x: (x - MEAN) / STD, {"image_mean": 0, "image_std": 1}, "mismatch", "wrong result"),
        (16, lambda x: x[:, ::-1], {}, "mismatch", "wrong result"),
    ],
)
def test_a_guess_at_an_images_preparation_blames_nobody(tmp_path, side, prepare, settings, verdict, words):
    model, pixels = segmenter(), np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    x = np.ascontiguousarray(prepare(pixels.transpose(2, 0, 1)[None] / np.float32(255)))
    observed = compute(model, [], {"x": x}, True)
    result = investigate(saved(model, tmp_path), tmp_path / "photo.png", NoGpu(), observed=observed, **settings)
    assert result.verdict == verdict and words in result.summary


def test_rounding_is_named_for_what_did_it(tmp_path):
    path, x, net = scene(0, tmp_path)
    np.savetxt(tmp_path / "y.txt", net(x).ravel(), fmt="%.1f")
    assert found(investigate(path, x, NoGpu(), observed=tmp_path / "y.txt")) == ("rounding", None, "printed-digits")
    coarse = net(x).astype(ml_dtypes.bfloat16).astype(np.float32)
    assert found(investigate(path, x, NoGpu(), observed=coarse)) == ("rounding", None, "bf16")
    assert "tolerance is tighter" in investigate(path, x, NoGpu(), observed=net(x), atol=1e-5).caveats[0]
