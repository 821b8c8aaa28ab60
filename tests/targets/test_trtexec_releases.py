"""The same words of a trtexec command mean different things in different releases."""

from dataclasses import asdict

import pytest

from trtlab.base.numerics import Numerics
from trtlab.formats.trtexec_flags import read_command
from trtlab.targets.runner import BuildOptions
from trtlab.targets.tensorrt import agent


def as_read(line, release, capability="8.6", **own):
    command = read_command(line)
    settings = command.settings | own
    numerics = Numerics(settings.get("precision", "fp32"), typing=settings.get("typing", "strong"))
    options = BuildOptions(numerics, settings.get("workspace"), flags=command.flags)
    return agent.as_trtexec_reads(asdict(options), release, capability)


@pytest.mark.parametrize(
    ("size", "release", "mebibytes", "remark"),
    [
        ("2G", (8, 6, 1), 2, "gives 2 MiB"),
        ("2G", (10, 0, 1), None, "still takes it as MiB"),
        ("2G", (10, 1), 2048, None),
        ("4096MiB", (8, 6, 1), 4096, None),
        ("4096MiB", (10, 0, 1), 4096, None),
        ("4096MiB", (10, 8), 2**-8, "gives 4,096 bytes"),
        ("4GB", (), 2**-18, "Write workspace:4096,"),
        ("512m", (9, 3), 512, None),
        *[("4096", release, 4096, None) for release in ((8, 4), (10, 0), (10, 1), (11, 1))],
    ],
)
def test_the_workspaces_unit(size, release, mebibytes, remark):
    options, remarks = as_read(f"--memPoolSize=workspace:{size}", release)
    assert options["workspace"] == mebibytes
    assert [remark in text for text in remarks] == ([True] if remark else [])


def test_the_users_own_workspace_stands():
    options, remarks = as_read("--memPoolSize=workspace:2G", (8, 6), workspace=64)
    assert (options["workspace"], remarks) == (64, [])


def test_a_logs_release_counts_before_the_one_that_is_installed():
    log = "&&&& RUNNING TensorRT.trtexec [TensorRT v8601] # trtexec --best --memPoolSize=workspace:2G\n"
    options, _ = as_read(log, (10, 8))
    assert (options["workspace"], options["numerics"]["format"]) == (2, "fp16")


@pytest.mark.parametrize(
    ("line", "release", "capability", "narrowest", "switches"),
    [
        ("--best", (10, 3), "8.7", "bf16", ["FP16"]),
        ("--best", (9, 3), "12.0", "bf16", ["FP16"]),
        ("--best", (10, 3), "7.5", "fp16", []),
        ("--best", (8, 6), "8.7", "fp16", []),
        ("--int8 --fp16", (10, 3), "8.7", "fp16", []),
        ("--best --stronglyTyped", (10, 3), "8.7", "fp32", []),
    ],
)
def test_best_includes_bf16_where_release_and_gpu_have_it(line, release, capability, narrowest, switches):
    options, _ = as_read(line, release, capability)
    assert (options["numerics"]["format"], list(options["flags"]["switches"])) == (narrowest, switches)


@pytest.mark.parametrize(
    ("flag", "release", "types", "is_remarked"),
    [
        ("--layerPrecisions=/head/norm:fp32,*:fp16", (10, 3), ["fp32", "fp16", "fp16"], False),
        ("--layerPrecisions=/head/*:fp32,/body/*:fp16", (10, 3), ["fp32", "fp32", "fp16"], False),
        ("--layerPrecisions=*:fp16,/head/*:fp32", (10, 3), ["fp32", "fp32", "fp16"], True),
        ("--layerPrecisions=/head/*:fp32,*:fp16", (10, 3), ["fp16", "fp16", "fp16"], True),
        ("--layerPrecisions=*:fp16,/head/*:fp32", (8, 6), ["fp16", "fp16", "fp16"], True),
        ("--layerPrecisions=/head/*:fp32", (8, 6), [None, None, None], True),
        ("--layerOutputTypes=/head/*:fp16", (10, 3), ["fp32", "fp32", None], True),
        ("--layerOutputTypes=*:fp16,/head/*:fp32,/body/conv:fp32", (10, 3), ["fp16", "fp16", "fp32"], True),
    ],
)
def test_patterns_of_layers(flag, release, types, is_remarked):
    options, remarks = as_read(f"--fp16 --precisionConstraints=obey {flag}", release)
    settings = options["flags"]["layer_precisions"] | options["flags"]["layer_output_types"]
    assert [agent.setting_of(layer, settings) for layer in ("/head/norm", "/head/conv", "/body/conv")] == types
    assert len(remarks) == is_remarked and "/head" not in "".join(remarks)
