"""Reading the user's trtexec command, and writing the reproducer's."""

import shlex

import pytest
from graphs import graph, normal, saved, segmenter
from planted import investigate

from trtlab import Case, InputError
from trtlab.base.numerics import Numerics
from trtlab.diagnose.search.probe import Piece
from trtlab.feed.deployment import Deployment
from trtlab.formats.trtexec_flags import read_command
from trtlab.repro.commands import Commands
from trtlab.targets.runner import BuildOptions, Traits

FLAGS = (
    "--onnx=m.onnx --fp16 --noTF32 --memPoolSize=workspace:2G --layerPrecisions=/a/b:fp32 --precisionConstraints=obey"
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
    assert read_command(FORMS[form]) == read_command(str(tmp_path / "build.txt")) == read_command(FLAGS)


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
    assert again.flags == written.piece.options.flags and "workspace:1024M" in written.trtexec()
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
