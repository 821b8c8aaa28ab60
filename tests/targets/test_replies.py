"""What trtlab makes of TensorRT's own words."""

import json
import subprocess
import sys
import textwrap

import pytest
from graphs import graph, normal, saved, segmenter
from planted import PlantedRunner, investigate

from trtlab.targets.tensorrt import agent, replies


@pytest.mark.parametrize(
    ("output", "precision"),
    [
        ({"Format/Datatype": "Row major linear FP32"}, "FP32"),
        ({"Format/Datatype": "Thirty-two wide channel vectorized row major Int8 format"}, "INT8"),
        ({"Format/Datatype": "Half"}, "FP16"),
        ({"Format": "Linear", "Datatype": "Float"}, "FP32"),
        ({"Format": "Linear", "Datatype": "Int8"}, "INT8"),
        ({"Format": "Format not available due to dynamic shapes", "Datatype": "BFloat16"}, "BF16"),
        ({"Format": "Linear", "Datatype": "Int32"}, None),
    ],
)
def test_a_layers_format_in_either_form_of_the_inspector(output, precision):
    built = {"plan_bytes": 1, "layers": json.dumps({"Layers": [{"Name": "conv", "Outputs": [output]}]})}
    assert replies.summary_in(built, "").layers[0].precision == precision


def failure(*errors):
    log = "".join(f"[TRT] [W] Skipping tactic {number}\n" for number in range(50))
    log += "".join(f"[TRT] [E] {error}\n" for error in errors)
    return replies.failure_in(agent.Failure("build", "The builder returned no engine.", log=log), has_gpu=True)


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        ("Error Code 9: API Usage Error (Target GPU SM 70 is not supported by this TensorRT release.)", "not made for"),
        ("Networks with FP8 Q/DQ layers require hardware with FP8 support.", "lacks a feature"),
        ("Network with FP8 precision requires hardware with FP8 support.", "lacks a feature"),
        ("Networks with BF16 precision require hardware with BF16 support.", "lacks a feature"),
        ("MoE requires Blackwell or Thor GPU architecture", "lacks a feature"),
        ("Unsupported SM: 0x809", "not made for"),
        ("Cuda Runtime (no kernel image is available for execution on the device)", "not made for"),
        ("CUDA initialization failure with error: 35", "Update the driver"),
    ],
)
@pytest.mark.parametrize("earlier", [(), ("One thing.", "Another.")])
def test_what_the_machine_lacks_is_no_fault_of_tensorrts(said, advice, earlier):
    found = failure(*earlier, said)
    assert found.kind == "unavailable" and found.message.count(said) == 1 and advice in found.message


def test_any_other_error_is_the_builds():
    assert failure("Could not find any implementation for node Conv_0.").kind == "build"


def test_a_gpu_that_is_too_old_leaves_the_verdict_open(tmp_path):
    class TooOld(PlantedRunner):
        def build(self, model, options):
            raise failure("Target GPU SM 70 is not supported by this TensorRT release.")

    result = investigate(saved(segmenter(), tmp_path), normal(1, 3, 16, 16), TooOld())
    assert result.verdict == "incomplete" and "--via" in " ".join([result.summary, *result.caveats])


def test_the_agent_tells_int8_pairs_from_others_in_a_parsed_network(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    for dtype in ("int8", "float8e4m3fn"):
        text = (
            f"(float[2,8] x) => (float[2,8] y) <float s = {{0.1}}, {dtype} z = {{0}}>"
            "{ q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
        )
        saved(graph(text, opset=21), tmp_path, f"{dtype}.onnx")
    # TensorRT may abort, so it gets a process of its own.
    script = """
        import sys, tensorrt_rtx as trt
        from trtlab.targets.tensorrt import agent
        logger = trt.Logger()
        builder = trt.Builder(logger)
        for path in sys.argv[1:]:
            network = builder.create_network(0)
            parser = trt.OnnxParser(network, logger)
            assert parser.parse_from_file(path)
            print("pairs:", sum(map(agent._quantizes_to_int8, network)))
    """
    models = [tmp_path / "int8.onnx", tmp_path / "float8e4m3fn.onnx"]
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script), *models], capture_output=True, text=True)
    assert [line for line in done.stdout.splitlines() if "pairs" in line] == ["pairs: 2", "pairs: 0"], done.stderr
