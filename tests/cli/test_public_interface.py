"""The calls, settings and flags that a released manual shows. Add to these lists, and never take from them."""

import inspect

import pytest

import trtlab
from trtlab.case import SETTINGS
from trtlab.cli.parser import parse

STEPS = "export build sweep_shapes infer diagnose cure finish"
SECTIONS = "verdict export engine chain shapes overlay dataset diagnosis quantization cure ticket"
# An argument with `=` is given only by name, and `*` is one whose name the manual does not show.
CALLS = [
    "investigate model inputs out= report= precision=",
    "load folder",
    "compare_saved model inputs infer= engine=",
    "explore result",
    "case_form",
    "Case.of *",
    "Investigation case out",
    "start namespace",
    "write_page lab",
    *(f"show.{name} result" for name in SECTIONS.split()),
    *(f"Investigation.{name} self" for name in STEPS.split()),
    "Investigation.build self unless_idle=",
    "Bench lab",
    "Bench.of model inputs opset=",
    "Bench.run self inputs on",
    "Bench.tensor self name on inputs",
    "Bench.judge self * name= inputs=",
    "Bench.inputs self sample",
    "Bench.graph self * *",
    "Bench.layers self",
    "Bench.onnx self",
    "Bench.piece self * * to=",
    "Bench.rebuild self tf32=",
    "Bench.edited self graph",
    "Bench.try_cure self graph",
]
VALUES = """
    inputs observed engine deployed suspect via library plugins gpu_memory trtexec precision typing calibration
    workspace optimization_level min_shapes opt_shapes max_shapes model_args weights exporter opset dynamic_axes
    preprocess shapes seed image_fit image_pad image_crop image_resize image_multiple image_scale image_mean image_std
    image_order task outputs postprocess threshold class_names labels metric atol rtol target budget time_limit timeout
    name
"""
SINGULAR = {"inputs": "input", "plugins": "plugin", "model_args": "model_arg"}
SWITCHES = {
    "--fix": ("fix", True),
    "--private": ("private", True),
    "--allow-host-code": ("allow_host_code", True),
    "--no-tf32": ("tf32", False),
    "--no-exporter-optimizer": ("exporter_optimizer", False),
}
COMMANDS = [
    "run m.onnx --out d --no-report",
    "kit m.onnx --out k.zip",
    "batch c.yaml --out d --jobs 2 --baseline b --scheduler s --no-report",
    "render d --out p.html",
    "lab d --no-start --jupyter-arg=--port=1",
    "demo --out d --jobs 2",
    "doctor --check --via python3",
]


@pytest.mark.parametrize("call", CALLS)
def test_a_call_takes_its_arguments_by_position_and_by_name(call):
    path, *words = call.split()
    function = trtlab
    for part in path.split("."):
        function = getattr(function, part)
    positional = [word for word in words if not word.endswith("=")]
    keywords = {word.removesuffix("="): word for word in words if word.endswith("=")}
    signature = inspect.signature(function)
    bound = signature.bind(*positional, **keywords).arguments
    named = [word for word in positional if word != "*"]
    assert [bound.get(name) for name in named] == named


@pytest.mark.parametrize("command", ["run", "kit"])
def test_each_setting_has_its_name_and_its_flag(command):
    for name in VALUES.split():
        flag = "--" + SINGULAR.get(name, name).replace("_", "-")
        assert name in SETTINGS and getattr(parse([command, "m.onnx", flag, "x"]), name) in ("x", ["x"])
    for flag, (name, value) in SWITCHES.items():
        assert name in SETTINGS and getattr(parse([command, "m.onnx", flag]), name) is value


@pytest.mark.parametrize("line", COMMANDS)
def test_each_command_has_its_flags(line):
    assert parse(line.split()).command == line.split()[0]
