"""The image settings, the user's own functions, and a dumped input buffer."""

import zlib

import numpy as np
import pytest
from graphs import graph, normal, saved
from PIL import Image
from pipelines import IMAGENET, SIDE, Scene, cropped, letterboxed, photograph, stretched, tensor
from planted import NoGpu, found, investigate

from trtlab import Case, InputError, show
from trtlab.base.tensors import Spec
from trtlab.feed.inputs import Samples
from trtlab.feed.resample import resized

PIXELS = np.random.default_rng(0).integers(0, 256, (37, 50, 3), np.uint8)
SIZES = ((16, 21), (48, 64))
# Checksums of what cv2.resize makes of those pixels at those sizes, in OpenCV 5.1.
OPENCV = {
    "opencv-bilinear": [1249783280, 3088271490],
    "opencv-nearest": [2859363417, 1825155239],
    "opencv-area": [4207424040, 2924142152],
}
TORCH = {
    "torch-antialias": {"mode": "bilinear", "antialias": True},
    "torch-antialias-bicubic": {"mode": "bicubic", "antialias": True},
    "torch-bilinear": {"mode": "bilinear"},
    "torch-bicubic": {"mode": "bicubic"},
    "torch-area": {"mode": "area"},
    "torch-align-corners": {"mode": "bilinear", "align_corners": True},
    "opencv-nearest": {"mode": "nearest"},
}


def test_filters_give_what_their_libraries_give():
    import torch

    for name, checksums in OPENCV.items():
        assert [zlib.crc32(resized(PIXELS, size, name).astype(np.uint8).tobytes()) for size in SIZES] == checksums
    batch = torch.tensor(PIXELS).permute(2, 0, 1)[None].float()
    for size in SIZES:
        for name, arguments in TORCH.items():
            theirs = torch.nn.functional.interpolate(batch, size, **arguments)[0].permute(1, 2, 0)
            np.testing.assert_allclose(resized(PIXELS, size, name), theirs, atol=0.01, err_msg=name)


def read(path, shape=(1, 3, SIDE, SIDE), more=(), **settings):
    case = Case.of({"model": __file__ + ":unused", "inputs": path, **settings})
    return Samples(case, [Spec("x", "float32", list(shape)), *more])


@pytest.mark.parametrize(
    ("settings", "theirs"),
    [
        ({}, stretched),
        ({"image_fit": "letterbox"}, letterboxed),
        ({"image_fit": "letterbox-corner", "image_pad": "1,2,3"}, lambda i: letterboxed(i, 2, (1, 2, 3), False)),
        ({"image_crop": SIDE / 28}, lambda image: cropped(image, shorter=28)),
    ],
)
def test_image_settings_say_what_training_code_does(tmp_path, settings, theirs):
    (image := photograph(0, (83, 57))).save(tmp_path / "photo.png")
    statistics = dict(zip(("image_mean", "image_std"), IMAGENET, strict=True))
    samples = read(tmp_path / "photo.png", image_resize="pillow-bilinear", **statistics, **settings)
    np.testing.assert_allclose(samples.first["x"], tensor(theirs(image)), atol=1e-5)
    assert samples.exact


@pytest.mark.parametrize(("fit", "size"), [("stretch", (64, 64)), ("letterbox", (64, 96)), ("crop", (32, 64))])
def test_open_sides_become_multiples(tmp_path, fit, size):
    photograph(0, (75, 57)).save(tmp_path / "photo.png")
    x = read(tmp_path / "photo.png", (1, 3, "H", "W"), image_multiple=32, image_fit=fit).first["x"]
    assert x.shape[2:] == size


def test_a_size_that_does_not_halve_evenly_gets_advice(tmp_path):
    model = graph("""(float[1,3,H,W] x) => (float[1,3,?,?] y) <float[4] twice = {1,1,2,2}>
        { p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  u = Resize(p, "", twice)  y = Add(u, x) }""")
    photograph(0, (75, 57)).save(tmp_path / "photo.png")
    with pytest.raises(InputError, match="add --image-multiple 32"):
        investigate(saved(model, tmp_path), tmp_path / "photo.png", NoGpu())
    assert investigate(saved(model, tmp_path), tmp_path / "photo.png", image_multiple=32).verdict == "match"


def test_preprocess_takes_any_kind_of_file_and_may_leave_the_batch_axis_out(tmp_path):
    for number in (10, 2):
        (tmp_path / f"clip{number}.wav").write_text(str(number))
    (tmp_path / "labels.txt").write_text("a\nb")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/own.py").write_text("import numpy as np\ndef load(p): return np.full(4, float(open(p).read()))")
    samples = read(tmp_path, (1, 4), preprocess=f"{tmp_path}/code/own.py:load")
    np.testing.assert_array_equal([s["x"] for s in samples], np.float32([[[2] * 4], [[10] * 4]]), strict=True)


def test_preprocess_gives_several_inputs_or_leaves_one_to_a_file(tmp_path):
    photograph(0).save(photo := tmp_path / "photo.png")
    size, more = np.array([[80, 60]]), [Spec("size", "int64", [1, 2])]
    np.save(tmp_path / "size.npy", size)
    both = read(photo, more=more, preprocess=lambda path: {"size": size, "x": prepare(path)}).first
    apart = read([photo, f"size={tmp_path}/size.npy"], more=more, preprocess=prepare).first
    assert all(np.array_equal(both[name], apart[name]) for name in ("x", "size"))


def prepare(path):
    return tensor(stretched(Image.open(path)))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"preprocess": Image.open}, "gives PngImageFile for photo.png"),
        ({"preprocess": lambda path: 1 / 0}, "--preprocess function fails: ZeroDivisionError"),
        ({"preprocess": lambda path: np.zeros((SIDE, SIDE, 3))}, "--preprocess makes of photo.png has the shape"),
        ({"preprocess": prepare, "image_mean": 0.5}, "image_mean would not be used"),
        ({"suspect": prepare}, "Add --observed"),
        ({"suspect": lambda path: None, "observed": normal(3)}, "--suspect function gives NoneType"),
    ],
)
def test_a_function_that_cannot_be_used_says_why(tmp_path, settings, words):
    photograph(0).save(tmp_path / "photo.png")
    with pytest.raises(InputError, match=words):
        read(tmp_path / "photo.png", **settings)


def with_gamma(path):
    return tensor(255 * (np.asarray(stretched(Image.open(path))) / 255) ** 2.2)


def nearest(path):
    return tensor(stretched(Image.open(path), Image.Resampling.NEAREST))


def interleaved(path):
    return prepare(path)[0].transpose(1, 2, 0).copy()


@pytest.mark.parametrize(
    ("guess", "cause", "words"),
    [
        (with_gamma, "input-scale", "gamma"),
        (nearest, "input-geometry", "nearest"),
        (interleaved, "input-layout", "HWC"),
    ],
)
def test_a_suspicion_is_proved_and_named(tmp_path, guess, cause, words):
    scene = Scene(0, tmp_path)
    result = scene.examine(scene.photo, guess(scene.photo).reshape(1, 3, SIDE, SIDE), preprocess=prepare, suspect=guess)
    assert (*found(result), result.cause.proof) == ("mismatch", "caller", cause, "reproduced")
    assert "as you suspected" in result.cause.summary and words in result.cause.summary
    assert "Where the two differ" in show.diagnosis(result).html


def test_a_wrong_suspicion_is_refuted_and_the_search_goes_on(tmp_path):
    scene = Scene(0, tmp_path)
    result = scene.examine(scene.photo, nearest(scene.photo), preprocess=prepare, suspect=with_gamma)
    assert result.cause.id == "input-geometry" and "suspicion is refuted" in result.experiments[0]


@pytest.mark.parametrize(
    ("form", "wrong", "cause"),
    [
        ("named", lambda x: np.roll(x, 7, 3) * (x > 0), "preprocessing"),
        ("beside the outputs", lambda x: x * 0.7 + 0.2, "input-scale"),
        ("trtexec", lambda x: x[:, ::-1], "channel-order"),
    ],
)
def test_a_dumped_input_is_compared_directly(tmp_path, form, wrong, cause):
    scene = Scene(0, tmp_path)
    fed = np.ascontiguousarray(wrong(x := prepare(scene.photo)))
    y = scene.outputs(fed)["y"]
    fed.tofile(tmp_path / ("x.input.1.3.24.24.fp32.raw" if form == "trtexec" else "buffer.bin"))
    y.tofile(tmp_path / "y.output.1.5.12.12.fp32.raw")
    np.savez(tmp_path / "both.npz", x=fed, y=y)
    given = {"named": [y, f"x={tmp_path}/buffer.bin"], "beside the outputs": tmp_path / "both.npz", "trtexec": tmp_path}
    result = scene.examine(x, x, observed=given[form])
    assert (*found(result), result.cause.proof) == ("mismatch", "caller", cause, "reproduced")
    np.testing.assert_array_equal(result.tensors[0, "seen"]["x"], fed)


def test_with_nothing_found_the_next_step_follows_from_what_is_known(tmp_path):
    path, x, y = (
        saved(graph("(float[4,9] x) => (float[4,9] y) { y = Tanh(x) }"), tmp_path),
        normal(4, 9),
        normal(4, 9, seed=1),
    )
    first, second = (investigate(path, x, NoGpu(), observed=given) for given in (y, {"x": x, "y": y}))
    assert first.stage is second.stage is None
    assert "Ruled out" in first.cause.summary and "Dump the input buffer" in first.cause.summary
    assert "engine" not in first.cause.summary
    assert "dumped input is right" in second.cause.summary and "trtexec" in second.cause.summary
    with pytest.raises(InputError, match="only dumped inputs"):
        investigate(path, x, NoGpu(), observed={"x": x})
