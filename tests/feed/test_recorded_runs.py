"""What trtexec's logs and dumps say of their run, and files that go to and from trtexec and Polygraphy."""

import shlex

import numpy as np
import pytest
from graphs import graph, normal, saved, segmenter
from planted import NoGpu, compute, found, investigate

from trtlab import Case, show
from trtlab.base.tensors import Spec
from trtlab.feed.deployment import Deployment
from trtlab.feed.inputs import Samples
from trtlab.formats import tensor_file
from trtlab.formats.trtexec_log import read_log

SHAPE = (1, 3, 4, 4)
X = normal(*SHAPE)
Y = compute(segmenter(SHAPE), [], {"x": X}, False)["y"]
LOADED = "Using values loaded from x.raw for input x"


def log(flags="", lines=(LOADED,), release="100800"):
    banner = f"TensorRT.trtexec [TensorRT v{release}] [b43] # trtexec --onnx=m.onnx {flags}"
    dump = ["y: (1x3x4x4)", " ".join(f"{value:g}" for value in Y.flat)] if "--dumpOutput" in flags else []
    stamped = [f"[01/02/2026-10:00:00] {line if line[0] == '[' else '[I] ' + line}" for line in [*lines, *dump]]
    return "\n".join([f"&&&& RUNNING {banner}", *stamped, f"&&&& PASSED {banner}", ""])


def examine(folder, text, setting="observed", out=None, **settings):
    (folder / "run.log").write_text(text)
    settings = {"observed": Y, setting: folder / "run.log", **settings}
    return investigate(saved(segmenter(SHAPE), folder), settings.pop("inputs", X), NoGpu(), out, **settings)


def deployment(folder, text):
    (folder / "run.log").write_text(text)
    return Deployment.of(Case.of({"model": saved(segmenter(SHAPE), folder), "observed": folder / "run.log"}))


def test_random_inputs_give_no_verdict_unless_the_log_is_of_a_build_or_they_were_dumped(tmp_path):
    random = ["Using random values for input x"]
    for flags, setting in (("--dumpOutput", "observed"), ("--exportOutput=y.json", "trtexec")):
        result = examine(tmp_path, log(flags, random), setting)
        assert result.verdict == "incomplete" and "--loadInputs" in result.summary
    assert examine(tmp_path, log("", random), "trtexec").verdict == "match"
    assert examine(tmp_path, log("", random) + log("--loadEngine=m.plan --dumpOutput")).verdict == "match"
    X.tofile(dump := tmp_path / "x.input.1.3.4.4.fp32.raw")
    assert examine(tmp_path, log("--dumpOutput", random), inputs=dump).verdict == "match"


def test_a_log_may_stand_beside_the_file_of_outputs(tmp_path):
    np.save(tmp_path / "y.npy", Y)
    given = [tmp_path / "run.log", tmp_path / "y.npy"]
    result = examine(tmp_path, log("--exportOutput=y.json"), "name", observed=given)
    assert (result.verdict, result.environment["TensorRT"]) == ("match", "TensorRT 10.8.0")


def test_the_page_describes_the_deployment(tmp_path):
    lines = ["Selected Device: Orin <8 GB>", "Compute Capability: 8.7", "TensorRT version: 10.3.0", LOADED]
    result = examine(tmp_path, log("--fp16 --dumpOutput", lines))
    assert (result.case["precision"], result.case["typing"], "OS" in result.environment) == ("fp16", "weak", False)
    assert "Recorded on</dt><dd>Orin &lt;8 GB&gt;, TensorRT 10.3.0" in show.verdict(result).html


@pytest.mark.parametrize(
    ("flags", "lines", "release", "settings"),
    [
        ("--bf16", [], "100800", ("bf16", "weak", True)),
        ("", ["Precision: FP32+FP16"], "8601", ("fp16", "weak", True)),
        ("", ["Compute Capability: 7.5"], "8601", (None, "weak", False)),
        ("--loadEngine=m.plan", ["Precision: FP32", "Compute Capability: 7.5"], "8601", (None, "weak", True)),
        ("", [], "110100", (None, "strong", True)),
    ],
)
def test_a_log_of_outputs_says_how_the_engine_was_built(tmp_path, flags, lines, release, settings):
    case = deployment(tmp_path, log(f"{flags} --dumpOutput", lines, release)).case
    assert (case.precision, case.typing, case.tf32) == settings


def test_a_log_of_outputs_loads_no_plugin(tmp_path):
    taken = deployment(tmp_path, log("--staticPlugins=own.so --dumpOutput"))
    assert not taken.case.plugins and "--plugins" in taken.command.ignored


@pytest.mark.parametrize(("number", "release"), [("8502", "8.5.2"), ("100800", "10.8.0"), ("101601", "10.16.1")])
def test_the_release_in_the_banner(number, release):
    assert read_log(log(release=number)).environment == {"TensorRT": f"TensorRT {release}"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_verbose_log_opens(tmp_path, encoding):
    noise = [
        "[V] [TRT] Adding network input: x with dtype: float32, dimensions: (1)",
        "[V] [TRT] Engine Layer Information:\nLayer(Constant): w, Tactic: 0, shape: (8)",
        "[V] Registering tensor: (4)",
    ]
    (tmp_path / "run.log").write_text(log("--dumpOutput", [*noise, LOADED]), encoding, newline="\r\n")
    ((item,),) = tensor_file.read(tmp_path / "run.log")
    np.testing.assert_allclose(item.array, Y, rtol=1e-5)


def test_a_dump_folder_may_hold_other_files_and_zeros_name_the_flag(tmp_path):
    text, dump = log("--dumpRawBindingsToFile", release="110100"), tmp_path / "y.output.1.3.4.4.fp32.raw"
    X.tofile(tmp_path / "x.raw")
    Y.tofile(dump)
    assert examine(tmp_path, text, "trtexec", observed=tmp_path).verdict == "match"
    np.zeros_like(Y).tofile(dump)
    result = examine(tmp_path, text, "name", observed=tmp_path)
    assert result.verdict == "incomplete" and "--includeDataTransfers" in result.summary
    text = text.replace("--dumpRaw", "--includeDataTransfers --dumpRaw")
    assert found(examine(tmp_path, text, "trtexec", observed=tmp_path)) == ("mismatch", "caller", "stale-buffer")


def test_a_dump_of_trtexecs_own_random_input_names_the_flag(tmp_path):
    random = np.random.default_rng(5).uniform(-1, 1, SHAPE).astype(np.float32)
    random.tofile(tmp_path / "x.input.1.3.4.4.fp32.raw")
    compute(segmenter(SHAPE), [], {"x": random}, True)["y"].tofile(tmp_path / "y.output.1.3.4.4.fp32.raw")
    result = investigate(saved(segmenter(SHAPE), tmp_path), X, NoGpu(), observed=tmp_path)
    assert result.verdict == "incomplete" and "--loadInputs" in result.summary


def test_a_padded_dump_of_trtexec_is_read(tmp_path):
    np.pad(Y, ((0, 0), (0, 1), (0, 0), (0, 0))).transpose(0, 2, 3, 1).tofile(tmp_path / "y.output.1.3.4.4.fp32.raw")
    result = investigate(saved(segmenter(SHAPE), tmp_path), X, NoGpu(), observed=tmp_path)
    assert result.verdict == "match" and "CHW4" in result.summary


def test_polygraphys_folders_open(tmp_path):
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator

    path, samples = saved(segmenter(SHAPE), tmp_path), [{"x": X}, {"x": -X}]
    inputs, blobs, outputs = (str(tmp_path / name) for name in ("inputs", "blobs", "outputs"))
    runner = OnnxrtRunner(SessionFromOnnx(path), name="recorded")
    Comparator.run([runner], samples, save_inputs_path=inputs, save_input_blob_path=blobs, save_outputs_path=outputs)
    for folder in (inputs, blobs):
        read = Samples(Case.of({"model": path, "inputs": folder}), [Spec("x", "float32", list(SHAPE))])
        np.testing.assert_array_equal([sample["x"] for sample in read], [X, -X])
    assert investigate(path, blobs, NoGpu(), observed=outputs).verdict == "match"


def test_the_prepared_inputs_are_what_trtexec_and_polygraphy_load(tmp_path):
    from polygraphy.json import load_json

    model = graph("(float[2,3] x, int64[2] rows) => (float[2,3] y) { y = Gather(x, rows) }")
    model.graph.inputs[0].name = name = "in/put:0 $HOME"
    feeds = {name: normal(2, 3), "rows": np.array([1, 0])}
    investigate(saved(model, tmp_path), feeds, NoGpu(), tmp_path / "out")
    folder = tmp_path / "out/prepared"
    commands = [shlex.split(line) for line in (folder / "commands.txt").read_text().splitlines() if line[:3] == "trt"]
    for words, integers in zip(commands, (np.int64, np.int32), strict=True):
        files = dict(entry.rsplit(":", 1) for entry in words[2].removeprefix("--loadInputs=").split(","))
        assert (folder / files[name]).read_bytes() == feeds[name].tobytes()
        assert np.fromfile(folder / files["rows"], integers).tolist() == [1, 0]
    np.testing.assert_equal(load_json(str(folder / "inputs.json")), [feeds])
