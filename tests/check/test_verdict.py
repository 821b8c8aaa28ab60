"""The verdict as a table, from comparisons to a ruling. No model is run."""

from dataclasses import replace

import pytest

from trtlab.check.verdict import Compared, Observations, decide
from trtlab.result import Cause, Comparison, Effect, Finding, Link, Note

FP16 = Cause("fp16", "cured", "FP16 keeps few digits.")


def link(stage, state, error=1e-3, band=0.01, **fields):
    if state in ("failed", "skipped"):
        return Link(stage, stage, state, note="Its own words.", **fields)
    comparison = Comparison("y", state, 0.5, relative_error=error, relative_band=band)
    return Link(stage, stage, state, comparisons=[comparison], effects=[Effect("y", "tensor", "An effect.")], **fields)


def at(stage, state, label="A release", advisory=False, harm=None, **fields):
    rounding = FP16 if state in ("rounding", "tie") else None
    return Compared(link(stage, state, advisory=advisory, harm=harm), label, rounding=rounding, **fields)


def engine(state, **fields):
    return at("tensorrt", state, **fields)


def chain(*compared, **fields):
    return Observations(compared, **fields)


def deployed(source, state="match", **fields):
    return chain(Compared(source, "the source"), engine(state), source=source, **fields)


NO_GPU = engine("skipped")
WRONG_IN_FP32 = link("tensorrt", "outside")

# What was seen; then the verdict, the stage, the cause and words of the summary.
TABLE = [
    (chain(engine("match")), "match", None, None, "within FP32 rounding"),
    (chain(engine("match"), has_tolerance=True), "match", None, None, "within your tolerance"),
    (chain(engine("rounding")), "rounding", None, "fp16", "TensorRT's outputs differ"),
    (chain(engine("tie"), at("caller", "match")), "rounding", None, "fp16", "TensorRT's outputs"),
    (chain(engine("rounding"), at("caller", "rounding")), "rounding", None, "fp16", "Your recorded outputs"),
    (chain(NO_GPU, at("engine-file", "match")), "match", None, None, "Your engine's outputs"),
    # The first broken link decides.
    (chain(engine("outside")), "mismatch", "tensorrt", None, "TensorRT gives a wrong result"),
    (chain(engine("failed")), "failure", "tensorrt", None, "failed to give an output"),
    (chain(at("export", "outside"), engine("failed")), "mismatch", "export", None, "The ONNX export gives"),
    (chain(at("onnxruntime", "outside"), NO_GPU), "mismatch", "onnxruntime", None, "ONNX Runtime"),
    (chain(engine("match"), at("engine-file", "failed")), "failure", "engine-file", None, "Your engine file failed"),
    (chain(engine("match"), at("caller", "outside")), "mismatch", None, None, "Your deployment gives"),
    (chain(engine("outside"), gaps=[Note("A gap.")]), "mismatch", "tensorrt", None, "wrong result"),
    (chain(engine("rounding", plain_fp32=WRONG_IN_FP32)), "mismatch", "tensorrt", None, "wrong result"),
    # A link that is only shown for comparison decides nothing.
    (chain(at("onnxruntime", "outside", advisory=True), engine("match")), "match", None, None, "equal"),
    (chain(engine("match", plain_fp32=replace(WRONG_IN_FP32, advisory=True))), "match", None, None, "equal"),
    (chain(engine("match", advisory=True)), "incomplete", None, None, "no TensorRT output was examined"),
    # Harm is a failure, whoever is to blame.
    (chain(engine("rounding", harm="A box is lost.")), "mismatch", "tensorrt", "precision", "answer. A box is lost."),
    (chain(NO_GPU, at("caller", "tie", harm="Harm.")), "mismatch", "tensorrt", "precision", "Your recorded outputs"),
    (chain(at("conversion", "rounding", harm="Harm."), NO_GPU), "mismatch", "conversion", None, "Quantising"),
    (chain(engine("rounding", harm="Harm.", advisory=True), at("caller", "match")), "match", None, None, "equal"),
    # Several releases.
    (chain(engine("match", label="8.6"), engine("outside", label="10")), "mismatch", "tensorrt", None, "8.6 is right"),
    (chain(engine("outside"), engine("outside", label="10")), "mismatch", "tensorrt", None, "10 is wrong too"),
    # A pass has to be whole.
    (chain(at("onnxruntime", "match"), NO_GPU), "incomplete", None, None, "Its own words. Run this on a GPU"),
    (chain(NO_GPU, has_via=True), "incomplete", None, None, "Mend that"),
    (chain(engine("match"), gaps=[Note("A gap.")]), "incomplete", None, None, "could be checked. A gap."),
    (chain(engine("rounding", doubt=Note("Too wide."))), "incomplete", None, None, "Too wide."),
    # A deployed graph and its source.
    (deployed(link("conversion", "match")), "match", None, None, "equals its source"),
    (deployed(link("conversion", "rounding")), "match", None, None, "from its source only by rounding"),
    (deployed(link("conversion", "outside")), "mismatch", "conversion", None, "held against its source"),
    (deployed(link("conversion", "skipped")), "incomplete", None, None, "not held against its source"),
    (deployed(link("conversion", "rounding"), quantized_as="int8"), "rounding", None, "int8", "is quantised"),
    (deployed(link("conversion", "rounding"), "skipped", quantized_as="int8"), "incomplete", None, None, "quantised"),
    (deployed(link("conversion", "rounding", 0.2, 0.9), quantized_as="int8"), "incomplete", None, None, "would hide"),
]


@pytest.mark.parametrize(("seen", "verdict", "stage", "cause", "words"), TABLE)
def test_the_ruling(seen, verdict, stage, cause, words):
    ruling = decide(seen)
    assert (ruling.verdict, ruling.stage, ruling.cause and ruling.cause.id) == (verdict, stage, cause)
    assert words in " ".join(map(str, ruling.summary))


def test_a_remark_stands_only_with_the_verdicts_that_it_is_meant_for():
    remarks = [(Note("For a pass."), ["match"]), (Note("For a fault."), ["mismatch"])]
    assert decide(chain(engine("match"), remarks=remarks)).summary[1:] == (Note("For a pass."),)


@pytest.mark.parametrize(("cause", "opening"), [("calibration", "The INT8 calibration"), ("operator", "TensorRT")])
def test_the_headline_blames_tensorrt_only_for_its_own_faults(cause, opening):
    ruling = decide(chain(engine("outside"))).explained_by(Finding("tensorrt", Cause(cause, "reproduced", "")))
    assert ruling.summary[0].text.startswith(f"{opening} gives a wrong result")
