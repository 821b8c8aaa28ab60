"""Each family of mistakes, with its parameters drawn at random, on random models."""

import re
from unittest import mock

import numpy as np
import pytest
from graphs import graph, normal, saved
from PIL import Image
from pipelines import IMAGENET, SIDE, Scene, cropped, letterboxed, network, stretched, tensor
from planted import NoGpu, compute, found, investigate

from trtlab.diagnose.caller import rerun

METHODS = {name.lower(): Image.Resampling[name] for name in ("NEAREST", "BILINEAR", "BICUBIC", "BOX")}


def proven(result):
    return (*found(result), result.cause.proof)


def numbers_after(words, text):
    return [float(number) for number in re.search(rf"{words} ([-\d., ]*\d)", text)[1].split(", ")]


@pytest.mark.parametrize(("seed", "bgr"), [(0, False), (1, True), (2, False)])
def test_any_normalisation_comes_back(tmp_path, seed, bgr):
    scene, random = Scene(seed, tmp_path), np.random.default_rng([seed, bgr])
    mean, std, pixels = random.uniform(0.2, 0.7, 3), random.uniform(0.1, 0.6, 3), np.asarray(stretched(scene.image))
    result = scene.examine(tensor(pixels), tensor(pixels[..., :: -1 if bgr else 1], mean, std))
    assert proven(result) == ("mismatch", "caller", "channel-order" if bgr else "input-scale", "reproduced")
    np.testing.assert_allclose(numbers_after("subtracts", result.cause.summary), mean, atol=0.01)
    np.testing.assert_allclose(numbers_after("divides by", result.cause.summary), std, atol=0.01)


def test_a_well_known_normalisation_is_named_in_the_place_of_the_users_own(tmp_path):
    scene = Scene(0, tmp_path)
    pixels, own = stretched(scene.image), ((0.31, 0.36, 0.33), (0.17, 0.2, 0.19))
    cause = scene.examine(tensor(pixels, *own), tensor(pixels)).cause
    assert "your code takes pixels from 0 to 1, subtracts 0.485, 0.456, 0.406" in cause.summary
    names = {"np": np, "pixel": np.asarray(pixels)}
    exec(cause.correction["Python"], names)
    np.testing.assert_allclose(names["x"].transpose(2, 0, 1)[None], tensor(pixels, *own), atol=0.02)
    private = scene.examine(tensor(pixels, *own), tensor(pixels), private=True)
    assert private.cause.id == "input-scale" and not re.search(r"0\.\d\d", f"{private.cause} {private.experiments}")


def test_means_in_bgr_order_are_called_that(tmp_path):
    scene = Scene(2, tmp_path)
    pixels = stretched(scene.image)
    result = scene.examine(tensor(pixels), tensor(pixels, IMAGENET[0][::-1]))
    assert "means are in BGR order" in result.cause.summary and result.cause.proof == "reproduced"


def drawn_geometry(kind, random):
    """The preprocessing, and words that have to be among those for it."""
    name = str(random.choice(list(METHODS)))
    if kind == "letterbox":
        colour, centred = tuple(map(int, random.integers(0, 256, 3))), bool(random.integers(2))
        words = "centred" if centred else "top left"
        return lambda image: letterboxed(image, METHODS[name], colour, centred), [words, name], colour
    if kind == "crop":
        shorter = SIDE + int(random.integers(0, 5))
        return lambda image: cropped(image, METHODS[name], shorter), ["cropped", name], None
    name = "nearest" if name == "bilinear" else name
    return lambda image: stretched(image, METHODS[name]), [name], None


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["letterbox", "crop", "letterbox", "filter"])))
def test_any_geometry_comes_back_from_the_photograph(tmp_path, seed, kind):
    random = np.random.default_rng([seed, len(kind)])
    scene = Scene(seed, tmp_path, (int(random.integers(75, 100)), int(random.integers(45, 62)))[:: (-1) ** seed])
    wrong, words, colour = drawn_geometry(kind, random)
    result = scene.examine(
        scene.photo, tensor(wrong(scene.image)), preprocess=lambda path: tensor(stretched(Image.open(path)))
    )
    assert proven(result) == ("mismatch", "caller", "input-geometry", "reproduced")
    said = result.cause.summary.partition("where it should")[0]
    assert all(word in said for word in words), said
    if colour:
        np.testing.assert_allclose(numbers_after("padded with", said), colour, atol=2)


def test_a_filter_and_a_normalisation_are_found_together(tmp_path):
    scene, statistics = Scene(0, tmp_path), ((0.4, 0.5, 0.3), (0.3, 0.2, 0.25))
    fed = tensor(stretched(scene.image, METHODS["nearest"]), *statistics)
    result = scene.examine(scene.photo, fed, preprocess=lambda path: tensor(stretched(Image.open(path))))
    assert result.cause.proof == "reproduced" and "nearest" in result.cause.summary
    np.testing.assert_allclose(numbers_after("subtracts", result.cause.summary), statistics[0], atol=0.01)


def half_shifted(image):
    pixels = np.asarray(stretched(image), np.float32)
    return (pixels + np.concatenate([pixels[:, :1], pixels[:, :-1]], 1)) / 2


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        (letterboxed, stretched, "was stretched"),
        (stretched, letterboxed, "was letterboxed (centred"),
        (letterboxed, lambda image: letterboxed(image, colour=(40, 40, 40)), "padded with 40"),
        (stretched, half_shifted, "0.5 right"),
    ],
)
def test_with_only_the_tensor_a_geometry_is_suspected(tmp_path, right, wrong, words):
    scene = Scene(0, tmp_path)
    result = scene.examine(tensor(right(scene.image)), tensor(wrong(scene.image)))
    assert proven(result) == ("mismatch", "caller", "input-geometry", "suspected") and words in result.cause.summary


def test_a_geometry_that_trtlab_was_not_told_of_blames_nobody_and_its_flags_settle_it(tmp_path):
    scene = Scene(0, tmp_path)
    fed = tensor(letterboxed(scene.image, METHODS["bicubic"], (0, 0, 0), centred=False))
    result = scene.examine(scene.photo, fed)
    flags = dict(re.findall(r"--(image-\w+)[ =](\S+?)\.?(?= |$)", result.summary))
    assert result.verdict == "incomplete" and scene.examine(scene.photo, fed, **flags).verdict == "rounding"


def packed(y, name):
    """As TensorRT's guide lays the formats out."""
    width, (_, channels, height, columns) = int(name[3:]), y.shape
    padded = np.pad(y, ((0, 0), (0, -channels % width), (0, 0), (0, 0)))
    if name.startswith("hwc"):
        return padded.transpose(0, 2, 3, 1).ravel()
    return padded.reshape(len(y), -1, width, height, columns).transpose(0, 1, 3, 4, 2).ravel()


@pytest.mark.parametrize("name", ["chw2", "chw4", "chw16", "chw32", "hwc8"])
def test_a_vectorised_output_is_read_from_its_dump_and_named_if_it_was_read_as_linear(tmp_path, name):
    scene = Scene(0, tmp_path)
    y = scene.outputs(x := tensor(stretched(scene.image)))["y"]
    packed(y, name).tofile(tmp_path / "y.bin")
    result = scene.examine(x, x, observed=tmp_path / "y.bin")
    assert result.verdict == "rounding" and name.upper() in result.summary
    result = scene.examine(x, x, observed=packed(y, name)[: y.size].reshape(y.shape))
    assert proven(result) == ("mismatch", "caller", "output-layout", "reproduced")
    assert name.upper() in result.cause.summary


def reread(array, dtype):
    size = array.size * np.dtype(dtype).itemsize
    return np.frombuffer(array.tobytes()[:size].ljust(size, b"\0"), dtype).reshape(array.shape)


@pytest.mark.parametrize("both_sides", [False, True])
def test_int64_in_an_int32_binding(tmp_path, both_sides):
    table = np.random.default_rng(0).integers(0, 10_000, (50, 4))
    model = graph("(int64[1,12] ids, int64[50,4] t) => (int64[1,12,4] y) { y = Gather(t, ids) }", t=table)
    ids = np.random.default_rng(1).integers(1, 50, (1, 12))
    y = table[reread(ids, np.int32)].astype(np.int32)
    result = investigate(saved(model, tmp_path), ids, NoGpu(), observed=reread(y, np.int64) if both_sides else y)
    assert proven(result) == ("mismatch", "caller", "input-dtype", "reproduced")
    assert ("read as int64" in result.cause.summary) == both_sides


@pytest.mark.parametrize("both_sides", [False, True])
def test_floats_in_a_binding_of_halves(tmp_path, both_sides):
    model = graph("(float[4,32] x) => (float[4,32] y) { y = Softsign(x) }")
    x = normal(4, 32).astype(np.float16).astype(np.float32)
    y = compute(model, [], {"x": reread(x, np.float16).astype(np.float32)}, True)["y"]
    observed = reread(y.astype(np.float16), np.float32) if both_sides else y
    result = investigate(saved(model, tmp_path), x, NoGpu(), observed=observed)
    assert proven(result) == ("mismatch", "caller", "input-dtype", "reproduced")
    assert ("read as float32" in result.cause.summary) == both_sides


def test_the_bits_that_an_input_has_lost_are_worked_out_from_its_grey_levels(tmp_path):
    model = graph("(float16[1,3,24,24] x) => (float16[1,3,24,24] y) { y = Tanh(x) }")
    wide = tensor(stretched(Scene(0, tmp_path).image))
    observed = compute(model, [], {"x": reread(wide, np.float16)}, True)
    result = investigate(saved(model, tmp_path), wide.astype(np.float16), NoGpu(), observed=observed)
    assert proven(result) == ("mismatch", "caller", "input-dtype", "reproduced")


@pytest.mark.parametrize("seed", range(3))
def test_batch_rows_left_from_earlier_frames(tmp_path, seed):
    model, frames = network(seed, batch=4), [normal(4, 3, SIDE, SIDE, seed=seed + index) for index in range(2)]
    fresh = int(np.random.default_rng(seed).integers(1, 4))
    mixed = np.vstack([frames[1][:fresh], frames[0][fresh:]])
    observed = [compute(model, [], {"x": x}, True) for x in (frames[0], mixed)]
    result = investigate(saved(model, tmp_path), [{"x": x} for x in frames], NoGpu(), observed=observed)
    assert proven(result) == ("mismatch", "caller", "stale-buffer", "reproduced")
    assert f"{4 - fresh} of its 4 batch rows" in result.cause.summary
    if not seed:
        alone = investigate(saved(model, tmp_path), frames[1], NoGpu(), observed=observed[1])
        assert proven(alone) == ("mismatch", "caller", "stale-buffer", "suspected")


@pytest.mark.parametrize(("seed", "kind"), [(2, "healthy"), (1, "noise"), (0, "weights"), (2, "weights")])
def test_what_no_mistake_caused_gets_no_proven_cause(tmp_path, seed, kind):
    scene, size = Scene(seed, tmp_path), 10 ** np.random.default_rng(seed).uniform(-1.3, -0.3)
    x = tensor(stretched(scene.image))
    y = compute(network(seed, change=size * (kind == "weights")), [], {"x": x}, True)["y"]
    y = y + normal(*y.shape, seed=seed, scale=size * y.std()) * np.float32(kind == "noise")
    result = scene.examine(scene.photo, x, observed=y, preprocess=lambda path: x)
    if kind == "healthy":
        assert found(result) == ("rounding", None, "tf32")
    else:
        assert (result.verdict, result.stage, result.cause.proof) == ("mismatch", None, "suspected")


def test_a_fit_proves_nothing_where_it_would_fit_any_fault_or_a_fault_of_the_engine(tmp_path):
    def model(first, factor):
        return graph(
            """(float[1,3,8,8] x, float[4,3,3,3] w, float[4,50] v) => (float[1,50] y)
            { c = Conv(x, w)  t = Tanh(c)  g = GlobalAveragePool(t)  f = Flatten(g)  y = MatMul(f, v) }""",
            w=first,
            v=normal(4, 50) * np.float32(factor),
        )

    x, first = normal(1, 3, 8, 8) + 1, normal(4, 3, 3, 3, scale=0.2)
    for other in (model(first + normal(4, 3, 3, 3, seed=1, scale=0.03), 1), model(first * 1.2, 1), model(first, 0.8)):
        result = investigate(saved(model(first, 1), tmp_path), x, NoGpu(), observed=compute(other, [], {"x": x}, True))
        assert (result.stage, result.cause.proof) == (None, "suspected")


def test_replays_are_plain_runs_and_do_not_grow_with_the_outputs(tmp_path, monkeypatch):
    spies, counts = [mock.Mock(wraps=rerun.plain), mock.Mock(wraps=rerun.gives)], []
    monkeypatch.setattr(rerun, "plain", spies[0])
    monkeypatch.setattr(rerun, "gives", spies[1])
    for count in (2, 16):
        outputs = ", ".join(f"float[2,8] y{index}" for index in range(count))
        model = graph(f"(float[2,8] x) => ({outputs}) {{ {' '.join(f'y{i} = Tanh(x)' for i in range(count))} }}")
        observed = {f"y{index}": normal(2, 8, seed=index + 1) for index in range(count)}
        assert investigate(saved(model, tmp_path), normal(2, 8), NoGpu(), observed=observed).cause.id == "unknown"
        counts.append(spies[0].call_count - sum(counts))
    assert 0 < counts[1] < 1.3 * counts[0] and not spies[1].called


def test_many_outputs_in_another_order_are_matched(tmp_path):
    outputs = ", ".join(f"float[2,8] y{index}" for index in range(8))
    body = "y0 = Sin(x) " + " ".join(f"y{index + 1} = Cos(y{index})" for index in range(7))
    model, x = graph(f"(float[2,8] x) => ({outputs}) {{ {body} }}"), normal(2, 8)
    right = compute(model, [], {"x": x}, True)
    observed = {f"y{index}": right[f"y{(3 * index + 1) % 8}"] for index in range(8)}
    result = investigate(saved(model, tmp_path), x, NoGpu(), observed=observed)
    assert proven(result) == ("mismatch", "caller", "binding-order", "reproduced")
