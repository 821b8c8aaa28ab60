"""Reading the user's trtexec command, and writing the reproducer's."""

import shlex
from dataclasses import replace

import pytest
from graphs import graph, normal, saved, segmenter
from planted import investigate

from trtlab import Case, InputError
from trtlab.base.builder_flags import Wording
from trtlab.base.numerics import Numerics
from trtlab.diagnose.search.probe import Piece
from trtlab.feed.deployment import Deployment
from trtlab.formats.trtexec_flags import read_command
from trtlab.repro.commands import Commands
from trtlab.targets.runner import BuildOptions, Traits

FLAGS = (
    "--onnx=m.onnx --fp16 --noTF32 --memPoolSize=workspace:2048 --layerPrecisions=/a/b:fp32 --precisionConstraints=obey"
)
LOG = (
    "&&&& RUNNING TensorRT.trtexec [TensorRT v8502] # /usr/src/tensorrt/bin/trtexec {}\n"
    "[12/25/2026-10:00:00] [I] === Model Options ===\n[12/25/2026-10:00:00] [I] Precision: FP32+FP16\n"
    "&&&& PASSED TensorRT.trtexec [TensorRT v8502] # /usr/src/tensorrt/bin/trtexec {}\n"
)
FORMS = {
    "command": f"trtexec {FLAGS}",
    "prompt and redirection": f"$ sudo /usr/src/tensorrt/bin/trtexec {FLAGS} 2>&1 | tee build.log",
    "script": "#!/bin/sh\n# builds --int8 one day\ntrtexec " + FLAGS.replace(" ", " \\\n  ") + "\necho done\n",
    "batch file": '@echo off\n"C:\\Program Files\\TensorRT\\bin\\trtexec.exe" ' + FLAGS.replace(" ", " ^\n"),
    "PowerShell": ".\\trtexec.exe " + FLAGS.replace(" ", " `\n"),
    "typeset": "trtexec " + FLAGS.replace("--", "–").replace("m.onnx", "“my m.onnx”"),
    "log": LOG.format(FLAGS, FLAGS),
    "log and the next prompt": LOG.format(FLAGS, FLAGS) + "me@jetson:~$ python3 infer.py --engine m.engine\n",
    "its path in a variable": f"cd models && ${{TRTEXEC}} {FLAGS}\necho done\n",
    "TF32 off beforehand": f"export NVIDIA_TF32_OVERRIDE=0\ntrtexec {FLAGS.replace('--noTF32', '')}",
    "built, then run": f"trtexec {FLAGS} --saveEngine=m.plan\ntrtexec --loadEngine=m.plan --dumpOutput",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_command_reads_alike(tmp_path, form, encoding):
    (tmp_path / "build.txt").write_text(FORMS[form], encoding=encoding, newline="\r\n")
    command, expected = read_command(FORMS[form]), read_command(FLAGS)
    if form.startswith("log"):
        expected = replace(expected, flags=replace(expected.flags, wording=Wording(release=(8, 5, 2))))
    assert command == read_command(str(tmp_path / "build.txt")) == expected


def test_what_the_flags_set():
    command = read_command(
        f"{FLAGS} --builderOptimizationLevel=2 --tacticSources=-CUDNN --useDLACore=1 --allowGPUFallback --useSpinWait"
        " --minShapes=x:1x3x8x8 --optShapes=x:2x3x8x8 --maxShapes=x:4x3x8x8 --plugins=a.so --staticPlugins=b.so"
    )
    assert command.settings == {
        **{"precision": "fp16", "typing": "weak", "tf32": False, "workspace": 2048, "optimization_level": 2},
        **{f"{end}_shapes": {"x": (size, 3, 8, 8)} for end, size in (("min", 1), ("opt", 2), ("max", 4))},
        "plugins": ("a.so", "b.so"),
    }
    flags = command.flags
    assert (flags.tactic_sources, flags.dla_core, list(flags.switches)) == (("-CUDNN",), 1, ["GPU_FALLBACK"])
    assert (flags.layer_precisions, flags.precision_constraints, command.ignored) == ({"/a/b": "fp32"}, "obey", ())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("build.log", "is no file"),
        ("--fp16 -noTF32", "where a flag belongs"),
        ("--onnx=m.onnx -fp16", "where a flag belongs"),
        ('PREC="--fp16"\ntrtexec --onnx=m.onnx $PREC', "PREC, whose flags are not known"),
        ('trtexec --onnx=m.onnx "$@"', "not known"),
        ("trtexec --onnx=a.onnx && trtexec --onnx=a.onnx --fp16", "several commands"),
        ("--workspace=lots", "--workspace=lots cannot be read"),
        ("--layerPrecisions=conv1", "conv1:fp32"),
        ('--onnx="a.onnx', "not closed"),
        ("--optShapes=x:1 --profile=0 --optShapes=x:2", "after its --profile"),
        ("--profile=0 --optShapes=x:1 --profile=0 --optShapes=x:2", "a number of its own"),
        ("--profile=0 --optShapes=x:1 --profile=2 --optShapes=x:2", "profile 1 has no shapes"),
        ("trtexec --onnx=a.onnx\ntrtexec --onnx=a.onnx --fp16", "several commands"),
    ],
)
def test_a_command_that_cannot_be_read_says_why(text, words):
    with pytest.raises(InputError, match=words):
        read_command(text)


def test_a_flag_that_is_not_honoured_is_named(tmp_path):
    flags = "--versionCompatible --sparsity=force --timingCacheFile=t.cache --verbose"
    result = investigate(saved(segmenter(), tmp_path), normal(1, 3, 16, 16), trtexec=flags)
    assert "not honoured: --versionCompatible, --timingCacheFile, --sparsity=force." in " ".join(result.caveats)


def test_flags_that_change_nothing():
    assert read_command("--onnx=m.onnx --calib=c.cache --useDLACore=-1") == read_command("--onnx=m.onnx")


def test_the_users_own_setting_wins_and_the_page_says_so(tmp_path):
    deployment = Deployment.of(Case.of({"model": saved(segmenter(), tmp_path), "trtexec": FLAGS, "workspace": 64}))
    assert (deployment.case.workspace, deployment.case.precision) == (64, "fp16")
    assert "workspace" in deployment.notes[0].text


def test_a_setting_that_is_given_at_its_default_wins_too(tmp_path):
    values = {"model": saved(segmenter(), tmp_path), "trtexec": FLAGS}
    assert not Deployment.of(Case.of(values)).case.tf32
    case = Case.of(values | {"tf32": True})
    for same in (case, Case.of(case.to_dict())):  # the second is how it reaches the workbook and a case file
        deployment = Deployment.of(same)
        assert deployment.case.tf32 and "tf32" in deployment.notes[0].text


def commands(traits, numerics, flags=""):
    model = graph("(float[2,8] x) => (float[2,8] y) { y = Tanh(x) }")
    options = BuildOptions(numerics, 1024, 2, flags=read_command(f"--onnx=m.onnx {flags}").flags)
    return Commands(Piece(model, {"x": normal(2, 8)}, options), traits, [], [])


def test_the_reproducers_command_has_the_users_flags():
    flags = "--tacticSources=-CUDNN --precisionConstraints=obey --layerPrecisions=*:fp16 --directIO"
    written = commands(Traits(release=(10, 0, 1)), Numerics("fp16", False, "weak"), flags)
    again = read_command(written.trtexec())
    assert again.flags == written.piece.options.flags and "workspace:1024 " in written.trtexec()
    assert again.settings == {
        "precision": "fp16",
        "typing": "weak",
        "tf32": False,
        "workspace": 1024,
        "optimization_level": 2,
    }
    assert {"--fp16", "--direct-io", "obey"} <= set(shlex.split(written.polygraphy(0.1)))


def test_the_reproducers_command_fits_the_release_and_the_system():
    old = commands(Traits(release=(8, 2, 1)), Numerics(typing="weak")).trtexec()
    assert "--workspace=1024" in old and "Level" not in old and "strongly" not in old
    windows = commands(Traits("tensorrt_rtx", (1, 6), on_windows=True), Numerics(tf32=False))
    assert windows.trtexec().startswith("$env:NVIDIA_TF32_OVERRIDE='0'; tensorrt_rtx ")


@pytest.mark.parametrize("flag", ["layerPrecisions", "layerOutputTypes"])
@pytest.mark.parametrize("more", ["", "--precisionConstraints=none", "--useDLACore=0"])
def test_layers_types_count_only_with_constraints(tmp_path, flag, more):
    line = f"--fp16 --{flag}=conv:fp32 {more}"
    deployment = Deployment.of(Case.of({"model": saved(segmenter(), tmp_path), "trtexec": line}))
    flags = deployment.command.flags
    assert (flags.layer_precisions, flags.layer_output_types) == ({}, {})
    assert [f"ignores --{flag} without --precisionConstraints" in note.text for note in deployment.notes] == [True]


def test_the_old_workspace_flag_has_no_unit():
    command = read_command("--workspace=2G")
    assert command.settings["workspace"] == 2 and "Write --workspace=2048" in command.notes[0].text
    assert read_command("--workspace=4096MiB") == read_command("--workspace=4096")


def test_profile_blocks_are_profiles_of_their_own():
    command = read_command(
        "--profile=1 --optShapes=x:16x4 --maxShapes=x:32x4"
        " --profile=0 --minShapes=x:1x8 --optShapes=x:2x8 --maxShapes=x:4x8 --useProfile=1"
    )
    assert command.profiles == (
        ({"x": (1, 8)}, {"x": (2, 8)}, {"x": (4, 8)}),
        ({"x": (16, 4)}, {"x": (16, 4)}, {"x": (32, 4)}),
    )
    assert command.settings == {"min_shapes": {"x": (1, 4)}, "opt_shapes": {"x": (16, 4)}, "max_shapes": {"x": (32, 8)}}
    assert command.ignored == () and read_command("--profile=0 --optShapes=x:2") == read_command("--optShapes=x:2")


@pytest.mark.parametrize(
    ("shapes", "mask"),
    [("*:8x64", (8, 64)), ("'*':8x64", (8, 64)), ("mask:1x64,*:8x64", (1, 64)), ("*s:8x64,m*:1x64", (1, 64))],
)
def test_a_pattern_gives_the_shape_of_each_dynamic_input(tmp_path, shapes, mask):
    model = graph(
        "(float[N,T] ids, float[M,T] mask, float[1] gain) => (float[N,T] y) { z = Add(ids, mask) y = Mul(z, gain) }"
    )
    result = investigate(saved(model, tmp_path), None, trtexec=f"--shapes={shapes}")
    fed = {name: array.shape for name, array in result.tensors[0, "input"].items()}
    assert (result.verdict, fed) == ("match", {"ids": (8, 64), "mask": mask, "gain": (1,)})


def test_a_pattern_that_matches_no_input_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"past\*"):
        investigate(saved(segmenter(), tmp_path), None, trtexec="--shapes=past*:8x64")


def test_each_release_gets_only_flags_that_its_trtexec_has():
    def line(release, typing, flags):
        written = commands(Traits(release=release), Numerics(typing=typing), flags)
        options = written.piece.options
        options = replace(options, flags=replace(options.flags, io_formats={"x": "fp32:chw"}))
        return replace(written, piece=Piece(written.piece.model, written.piece.feeds, options)).trtexec()

    flags = "--heuristic --tacticSources=-CUDNN,-JIT_CONVOLUTIONS --bf16 --fp16"
    assert line((11, 1), "strong", flags).split()[4:] == [
        *("--builderOptimizationLevel=2", "--memPoolSize=workspace:1024"),
        *("--tacticSources=-JIT_CONVOLUTIONS", "--inputIOFormats=chw"),
    ]
    assert line((8, 2, 1), "weak", "--heuristic --tacticSources=-CUDNN,-JIT_CONVOLUTIONS").split()[4:] == [
        *("--workspace=1024", "--tacticSources=-CUDNN", "--inputIOFormats=fp32:chw")
    ]
    constrained = "--precisionConstraints=obey --layerPrecisions=Tanh0:fp32"
    assert line((8, 2, 1), "weak", constrained) is None and constrained in line((8, 4, 1), "weak", constrained)


@pytest.mark.parametrize(("dtype", "needs_flag"), [("int8", True), ("float8e4m3fn", False), ("int4", False)])
def test_only_int8_pairs_get_the_int8_flag(dtype, needs_flag):
    model = graph(
        f"(float[2,8] x) => (float[2,8] y) <float s = {{0.1}}, {dtype} z = {{0}}>"
        "{ q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }",
        opset=21,
    )
    piece = Piece(model, {"x": normal(2, 8)}, BuildOptions(Numerics(typing="weak")))
    written = Commands(piece, Traits(release=(10, 8)), [], [])
    assert ("--int8" in written.trtexec()) == ("--int8" in written.polygraphy(0.1)) == needs_flag
