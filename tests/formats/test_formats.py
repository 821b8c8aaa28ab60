import io
import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from graphs import normal, segmenter
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from trtlab import Case, InputError
from trtlab.base import limits
from trtlab.base.tensors import Spec
from trtlab.feed.dumped import dumped_inputs
from trtlab.feed.inputs import Samples
from trtlab.feed.observed import Observed
from trtlab.formats import polygraphy, tensor_file
from trtlab.formats.onnx_model import read_model
from trtlab.formats.plan import parse_plan
from trtlab.formats.text import read_text
from trtlab.formats.yaml_file import parse_yaml

Y = np.array([[[0.5, -1.25e-5, 3], [1234.56, 0, -0.333333]]], np.float32)
NUMBERS = [f"{value:g}" for value in Y.flat]
TEXTS = {
    "y.txt": "\n".join(NUMBERS) + "\n",
    "y.CSV": "Outputs\na,b,c\n" + ",".join(NUMBERS[:3]) + "\n\n" + ",".join(NUMBERS[3:]),
    "semicolons.csv": ";".join(NUMBERS).replace(".", ","),
    "quoted.csv": ",".join(f'"{number.replace(".", ",")}"' for number in NUMBERS),
    "comma lines é.txt": "\n".join(NUMBERS).replace(".", ","),
    "y.tsv": "# comment\n" + "\t".join(NUMBERS),
    "printed.txt": f"tensor([[[{', '.join(NUMBERS[:3])}],\n [{', '.join(NUMBERS[3:])}]]], device='cuda:0')",
    "labelled.txt": f"Running...\ny: tensor([[[{', '.join(NUMBERS[:3])}],\n [{', '.join(NUMBERS[3:])}]]])",
    "scalars.txt": f"Output for cat.png\n[{', '.join(f'np.float32({number})' for number in NUMBERS)}]",
    "trtexec.json": f'[\n{{ "name" : "y"\n, "dimensions" : "1x2x3"\n, "values" : [ {", ".join(NUMBERS)} ]\n}}\n]',
    "allocated.json": '[{ "name" : "y", "dimensions" : "1x-1x3", "values" : [ '
    f"Final shape is 1x2x3 reported by the output allocator.\n{', '.join(NUMBERS)} ] }}]",
    "excerpt.log": "[I] empty: (0x2)\n[I] y: (1x-1x3)\n[I] Final shape is 1x2x3 reported by the output allocator.\n"
    + " ".join(NUMBERS),
    "plain.json": json.dumps({"y": Y.tolist()}),
    "trtexec.log": "&&&& RUNNING TensorRT.trtexec\n[01/02/2026-10:00:00] [I] Output Tensors:\n"
    "[01/02/2026-10:00:00] [I] y: (1x2x3)\n"
    f"[01/02/2026-10:00:00] [I] {' '.join(NUMBERS[:4])}\n{' '.join(NUMBERS[4:])}\n"
    "[01/02/2026-10:00:01] [I] Latency: 1 ms\n&&&& PASSED\n",
}


def case(**values):
    return Case.of({"model": __file__ + ":unused", **values})


def observed(path, **expected):
    expected = expected or {"y": Y}
    return Observed(case(observed=path), len(expected), 1).read(0, expected, dict.fromkeys(expected, "float32"))


def feeds(path, *specs, **values):
    return Samples(case(inputs=path, **values), specs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it(tmp_path, name, newline, encoding):
    (tmp_path / name).write_bytes(TEXTS[name].replace("\n", newline).encode(encoding))
    np.testing.assert_array_equal(observed(tmp_path / name).outputs["y"], Y, strict=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 2 3 ... 6", "shortened"),
        ("1,2,,4,5,6,7", "empty cell"),
        ("1 2 3\n4 five 6", "line 2"),
        ("1 2 3 4 5", "5 values"),
        ("none", "line 1 is 'none'"),
        ("a,b,c\nN/A,2.5,3\n4,5,6", "line 2: 'N/A' is not a number"),
        ("y: 1.5 2 3\n4 5 6", "line 1: 'y:' is not a number"),
        ("1,234.5,2,3\n4,5,6", "commas inside numbers"),
        ('{"y": [1, 2, 3, 4, 5, 6,]}', "near .*6,]"),
    ],
)
def test_doubtful_text_is_refused_with_its_cause(tmp_path, text, words):
    (tmp_path / "y.txt").write_text(text)
    with pytest.raises(InputError, match=words):
        observed(tmp_path / "y.txt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_heading_may_have_accents(tmp_path, encoding):
    (tmp_path / "y.csv").write_bytes(f"Größe;µm;°C\n{';'.join(NUMBERS)}".encode(encoding))
    np.testing.assert_array_equal(observed(tmp_path / "y.csv").outputs["y"], Y, strict=True)


def test_lost_digits_are_allowed_for_and_bare_nan_is_read(tmp_path):
    (tmp_path / "y.txt").write_text("0.50 0.00 3.00 1234.56 0.00 -0.33")
    np.testing.assert_allclose(observed(tmp_path / "y.txt").slack["y"], 0.005, rtol=1e-5)
    (tmp_path / "y.json").write_text(
        '[{"name": "nan", "dimensions": "1x2x3", "values": [nan, -nan(ind), inf, -inf, 1, 2]}]'
    )
    np.testing.assert_array_equal(
        observed(tmp_path / "y.json").outputs["y"].flat[:4], [np.nan, np.nan, np.inf, -np.inf]
    )


def save_torch(path):
    import torch

    torch.save({"y": torch.tensor(Y)}, path)


BINARY = {
    "y.NPY": lambda path: np.save(path.open("wb"), np.asfortranarray(Y).astype(">f4")),
    "y.npz": lambda path: np.savez(path, other_name=Y),
    "y.bin": lambda path: Y.tofile(path),
    "y.output.1.2.3.FP32.raw": lambda path: Y.tofile(path),
    "y.pb": lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(Y, "y"), path),
    "y.pt": save_torch,
    "y.json": lambda path: polygraphy.write_outputs(path, "trt-runner", [{"y": Y}]),
}


@pytest.mark.parametrize("name", BINARY)
def test_binary_formats(tmp_path, name):
    BINARY[name](tmp_path / name)
    np.testing.assert_array_equal(observed(tmp_path / name).outputs["y"], Y, strict=True)


def test_polygraphy_reads_ours_and_we_read_its(tmp_path):
    from polygraphy.comparator import RunResults
    from polygraphy.json import load_json, save_json

    polygraphy.write_inputs(tmp_path / "ours.json", [{"x": Y}])
    polygraphy.write_outputs(tmp_path / "outputs.json", "reference", [{"y": Y}])
    np.testing.assert_array_equal(load_json(str(tmp_path / "ours.json"))[0]["x"], Y)
    np.testing.assert_array_equal(RunResults.load(str(tmp_path / "outputs.json"))["reference"][0]["y"], Y)
    save_json([{"x": Y}, {"x": -Y}], str(tmp_path / "theirs.json"))
    np.testing.assert_array_equal(feeds(tmp_path / "theirs.json", Spec("x", "float32", [1, 2, 3]))[1]["x"], -Y)
    results = RunResults()
    results.add([{"y": -Y}], runner_name="onnxrt-runner")
    results.add([{"y": Y}], runner_name="trt-runner")
    results.save(str(tmp_path / "results.json"))
    np.testing.assert_array_equal(observed(tmp_path / "results.json").outputs["y"], Y)


def test_outputs_pair_by_shape_only_where_that_is_unambiguous(tmp_path):
    np.savez(tmp_path / "y.npz", a=Y[0, 0], b=Y)
    assert observed(tmp_path / "y.npz", y=Y, z=Y[0, 0]).outputs["y"].shape == Y.shape
    np.savez(tmp_path / "y.npz", a=Y, b=Y)
    with pytest.raises(InputError, match="--observed y=FILE"):
        observed(tmp_path / "y.npz", y=Y, z=Y)


@pytest.mark.parametrize("form", ["RGB", "RGBA", "L", "P", "16-bit", "rotated"])
def test_images_of_every_mode_give_the_same_input(tmp_path, form):
    grey = np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8)
    image, exif = Image.fromarray(grey), Image.Exif()
    if form == "rotated":
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    else:
        image = Image.fromarray(grey.astype(np.uint16) * 257) if form == "16-bit" else image.convert(form)
    image.save(tmp_path / "an image é.PNG", exif=exif)
    samples = feeds(tmp_path / "an image é.PNG", Spec("x", "float32", ["N", 3, "H", "W"]), image_mean=0.5)
    np.testing.assert_allclose(samples.first["x"], np.broadcast_to(grey / 255 - 0.5, (1, 3, 6, 9)), atol=1e-6)
    assert "divided by 255, less 0.5" in next(iter(samples.notes))


def test_an_integer_nhwc_input_keeps_its_pixels_and_a_folder_is_in_natural_order(tmp_path):
    for number in (10, 2):
        Image.new("RGB", (5, 4), (number, 0, 200)).save(tmp_path / f"frame{number}.png")
    samples = feeds(tmp_path, Spec("x", "int32", [1, 4, 5, 3]), image_order="bgr")
    assert [sample["x"][0, 0, 0].tolist() for sample in samples] == [[200, 0, 2], [200, 0, 10]]


def test_pixels_that_an_integer_input_cannot_hold_are_refused(tmp_path):
    Image.new("RGB", (5, 4), (200, 0, 0)).save(tmp_path / "a.png")
    spec = Spec("x", "int8", [1, 4, 5, 3])
    assert feeds(tmp_path / "a.png", spec, image_mean=128).first["x"][0, 0, 0].tolist() == [72, -128, -128]
    with pytest.raises(InputError, match="from 0 to 200, which do not fit x"):
        feeds(tmp_path / "a.png", spec)


def test_a_sharp_filter_does_not_wrap_bytes_around(tmp_path):
    Image.fromarray(np.uint8([[0, 0, 255, 255]] * 4)).save(tmp_path / "a.png")
    row = feeds(tmp_path / "a.png", Spec("x", "uint8", [1, 1, 8, 8]), image_resize="torch-bicubic").first["x"][0, 0, 0]
    assert row.tolist() == sorted(row) and (row[0], row[-1]) == (0, 255)


@pytest.mark.parametrize("beside", ["README.md", "LICENSE", "data.yaml", "Thumbs.db"])
def test_what_lies_beside_the_class_folders_is_no_sample(tmp_path, beside):
    (tmp_path / beside).write_text("words")
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/1.wav").write_text("sound")
    assert feeds(tmp_path, Spec("x"), preprocess=lambda path: Y).labels == ["cat/1.wav"]


def test_an_item_of_a_stream_may_name_its_file_and_must_hold_a_tensor():
    samples = feeds(iter([{"x": Y, "label": 1, "path": ["a.png"]}]), Spec("x"))
    assert list(samples.first) == ["x"] and samples.truth(0) == 1
    with pytest.raises(InputError, match="not made of tensors"):
        feeds(iter([()]), Spec("x"))


def bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(100))
        archive.infolist()[0].file_size = 10 * limits.TENSOR_FILE_BYTES


def lying_header(path):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})


def pickled_module(path):
    import torch

    torch.save(torch.nn.ReLU(), path)


@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("x.npy", Path.touch, "empty"),
        ("x.bin", Path.touch, "empty"),
        ("x.npy", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        ("x.npy", lambda path: np.save(path, np.array([{}], object)), "pickled"),
        ("x.pt", pickled_module, "pickled"),
        ("x.npy", lying_header, "cut short"),
        ("x.npz", bomb, "past the limit"),
        ("x.npz", lambda path: path.write_bytes(b"PK\x03\x04 and no more"), "cut short"),
        ("x.json", lambda path: path.write_text("[" * 100_000), "nested|not valid"),
        ("x.npy", lambda path: np.save(path, Y.astype(np.float64)), "holds float64, but x takes float32"),
        ("x.npy", lambda path: np.save(path, Y[0]), "2x3, but x takes 1x2x3"),
        ("x.npz", lambda path: np.savez(path, image=Y), "named image"),
        ("x.bin", lambda path: Y.astype(np.float64).tofile(path), "48 bytes.*needs 24.*twice"),
        ("x.xlsx", lambda path: path.write_text("1"), "does not read"),
    ],
)
def test_bad_inputs_are_refused_with_their_cause(tmp_path, name, make, words):
    make(tmp_path / name)
    with pytest.raises(InputError, match=words):
        feeds(tmp_path / name, Spec("x", "float32", [1, 2, 3]))


def test_broken_models_are_refused(tmp_path):
    (tmp_path / "inner").mkdir()
    path = tmp_path / "inner/model.onnx"
    ir.save(segmenter(), path, external_data="weights.bin")
    proto, data = onnx.load(path, load_external_data=False), path.read_bytes()
    (tmp_path / "inner/weights.bin").rename(tmp_path / "weights.bin")
    with pytest.raises(InputError, match="weights.bin, which is missing"):
        read_model(path)
    for entry in [
        entry for tensor in proto.graph.initializer for entry in tensor.external_data if entry.key == "location"
    ]:
        entry.value = "../weights.bin"
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        read_model(path)
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(InputError, match="cut short"):
        read_model(path)


LAUGHS = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: !!python/object/apply:print [1]", "tag"),
        (LAUGHS, "expands"),
        ("a: &a [*a]", "expands"),
        ("[" * 99 + "]" * 99, "nested"),
        ("a: 1\na: 2", "repeats"),
        ("a:\n\tb: 1", "line 2"),
    ],
)
def test_hostile_or_broken_yaml_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        parse_yaml(text, Path("cases.yaml"))


def test_yaml_numbers_mean_what_people_think():
    assert parse_yaml("[1e-5, 017, 1:30, 17, 2026-01-02]", Path()) == [1e-5, "017", "1:30", 17, "2026-01-02"]


def damaged(seeds):
    def splice(seed, start, length, insert):
        start %= len(seed) + 1
        return seed[:start] + insert + seed[start + length :]

    pieces = st.one_of(st.binary(max_size=6), st.text('0123456789,.;:[]{}"x-e \n&*!', max_size=6).map(str.encode))
    return st.builds(splice, st.sampled_from(seeds), st.integers(0, 999), st.integers(0, 12), pieces)


def bytes_of(write):
    buffer = io.BytesIO()
    write(buffer, Y)
    return buffer.getvalue()


SEEDS = {name: text.encode() for name, text in TEXTS.items()} | {
    "y.npy": bytes_of(np.save),
    "y.npz": bytes_of(np.savez_compressed),
}
SEEDS |= {"y.pb": onnx.numpy_helper.from_array(Y).SerializeToString()}
SEEDS |= {"poly.json": json.dumps([{"x": polygraphy._encode(Y)}]).encode()}


@settings(max_examples=1500)
@given(st.sampled_from(list(SEEDS)).flatmap(lambda name: st.tuples(st.just(name), damaged([SEEDS[name]]))))
def test_damaged_tensor_files_are_read_or_refused(tmp_path, named):
    (path := tmp_path / named[0]).write_bytes(named[1])
    try:
        assert all(isinstance(item.array, np.ndarray) for record in tensor_file.read(path) for item in record)
    except InputError as error:
        assert path.name in str(error)


@settings(max_examples=500)
@given(
    damaged(
        [b"cases:\n  - {name: a, model: m.onnx, matrix: {opset: [17, 21]}}\n  - &b\n    shapes: x:1x3\n  - <<: *b\n"]
    )
)
def test_damaged_yaml_and_plans_are_read_or_refused(data):
    for parse in (
        lambda: parse_yaml(data.decode(errors="replace"), Path("file")),
        lambda: parse_plan(data, Path("file")),
    ):
        try:
            parse()
        except InputError as error:
            assert str(error).startswith("file")


def test_random_inputs_are_seeded_and_come_with_a_caveat():
    first, second = (Samples(case(), [Spec("x", "float32", ["N", 3])]) for _ in range(2))
    np.testing.assert_array_equal(first.first["x"], second.first["x"])
    assert "random" in next(iter(first.notes)) and normal(1, 3).shape == first.first["x"].shape


@pytest.mark.parametrize(
    ("text", "slack"),
    [
        ("0.0 0.0 0.0 0.0 0.0 0.0", 0),
        ("0.0 1.0 0.0 0.0 1.0 0.0", 0),
        ("0.00e+00 " * 6, 0),
        ("0.1 " * 6, 0),
        ("0.000 " * 6, 5e-4),
        ("0.0 0.5 0.123 0.0 0.7 0.0", 5e-4),
        (" ".join(map(str, np.round(Y / 7, 3).ravel().tolist())), 5e-4),
        (" ".join(f"{value:.18e}" for value in np.round(Y / 7, 2).flat), 5e-3),
    ],
)
def test_precision_is_read_from_all_the_values(tmp_path, text, slack):
    (tmp_path / "y.txt").write_text(text)
    np.testing.assert_allclose(observed(tmp_path / "y.txt").slack["y"], slack, atol=1e-5)


def test_a_tensor_is_as_precise_as_its_file_unless_it_shows_otherwise(tmp_path):
    tensors = {"score": [0.5, 0.0], "box": [12.3, 45.6], "fine": [0.1234, 0.4321]}
    (tmp_path / "y.json").write_text(json.dumps(tensors))
    slack = observed(tmp_path / "y.json", **dict.fromkeys(tensors, np.zeros(2, np.float32))).slack
    np.testing.assert_allclose([slack[name].max() for name in tensors], [5e-5, 5e-2, 5e-5], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rounding_to_decimals_is_seen_in_a_binary_file_too(dtype):
    values = normal(40, scale=0.2).astype(dtype)
    np.testing.assert_allclose(observed(np.round(values, 2), y=values).slack["y"], 0.005)
    assert not observed(values, y=values).slack and not observed(np.round(values * 4) / 4, y=values).slack


@pytest.mark.parametrize(("printed", "slack"), [("1500710", 0), ("150071", 0), ("1.50071e+06", 5)])
def test_integers_are_exact_unless_they_were_printed_as_floats(tmp_path, printed, slack):
    (tmp_path / "y.json").write_text(f'[{{"name": "y", "dimensions": "1", "values": [{printed}]}}]')
    assert observed(tmp_path / "y.json", y=np.zeros(1, np.int64)).slack["y"] == slack


@pytest.mark.parametrize("wrapper", ["{}", '{{"y": {}}}', '[{{"name": "y", "values": [1], "more": {}}}]'])
def test_json_may_be_nested_up_to_the_limit(tmp_path, wrapper):
    path, room = tmp_path / "y.json", limits.NESTING - wrapper.count("{{") - wrapper.startswith("[")
    path.write_text(wrapper.format("[" * room + "1" + "]" * room))
    assert tensor_file.read(path)[0][0].array.item() == 1
    path.write_text(wrapper.format("[" * (room + 1) + "1" + "]" * (room + 1)))
    with pytest.raises(InputError, match=f"nested more than {limits.NESTING} deep"):
        tensor_file.read(path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("°C", "utf-8"), ("µm\ncafé\n", "utf-8-sig"), ("собака\ncat\npiéton", "utf-8"), ("猫", "utf-16")],
)
def test_a_short_text_is_not_taken_for_another_encoding(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_is_read_in_the_byte_order_of_its_mark(tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("\ufeff1 °C\r\n".encode(encoding))
    assert read_text(tmp_path / "a.txt") == "1 °C\n"


@pytest.mark.parametrize("encoding", ["cp1252", "shift_jis", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["1 2 3\n°C", "°"])
def test_another_encoding_is_refused_with_advice(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    with pytest.raises(InputError, match="a.txt is not UTF-8 text.*Save text as UTF-8"):
        read_text(tmp_path / "a.txt")


def test_folders_of_dumps_are_in_the_order_of_the_input_files(tmp_path):
    for number in (10, 2):
        (tmp_path / f"frame{number}").mkdir()
        np.float32([number]).tofile(tmp_path / f"frame{number}/y.output.1.FP32.raw")
    first = Observed(case(observed=tmp_path), 1, 2).read(0, {"y": np.zeros(1, np.float32)}, {"y": "float32"})
    assert first.outputs["y"] == 2


@pytest.mark.parametrize("name", ["y.bin", "y.output.0.4.FP32.raw"])
def test_an_empty_dump_is_a_list_without_detections(tmp_path, name):
    (tmp_path / name).touch()
    assert observed(tmp_path / name, y=np.zeros((0, 4), np.float32)).outputs["y"].shape == (0, 4)


def test_an_empty_file_is_not_taken_for_the_loss_of_every_detection(tmp_path):
    (tmp_path / "y.bin").touch()
    with pytest.raises(InputError, match="y.bin is empty"):
        Observed(case(observed=tmp_path / "y.bin"), 1, 1).read(0, {"y": Y}, {"y": None}, [Spec("y", None, [1, "n", 3])])


@pytest.mark.parametrize("listed", [False, True])
def test_files_that_are_named_after_the_inputs_pair_with_them_in_any_order(tmp_path, listed):
    names = ["dog", "cat2", "cat"] if listed else ["cat", "cat2", "dog"]
    for folder, ending in (("x", ""), ("z", "_mask"), ("y", "_out"), ("fed", "_in")):
        (tmp_path / folder).mkdir()
        for number, name in enumerate(names):
            np.save(tmp_path / folder / f"{name}{ending}.npy", np.float32([number]))
    (tmp_path / "val.txt").write_text("\n".join(f"x/{name}.npy" for name in names))
    samples = feeds({"x": tmp_path / ("val.txt" if listed else "x"), "z": tmp_path / "z"}, Spec("x"), Spec("z"))
    recorded = case(observed={"y": tmp_path / "y", "x": tmp_path / "fed"})
    outputs = Observed(recorded, 1, 3, ["x"], files=samples.files)
    for number, sample in enumerate(samples):
        output = outputs.read(number, {"y": sample["x"]}, {"y": "float32"}).outputs["y"]
        fed = dumped_inputs(recorded.observed, ["x"], number, 3, samples.files)["x"].array
        assert sample["x"] == sample["z"] == output == fed == number
