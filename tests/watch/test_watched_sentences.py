"""An encoder's program, which pads its sentences into batches."""

from pathlib import Path

import numpy as np
import pytest
from captures import call, write_capture
from graphs import graph, normal

import trtlab
from trtlab.cpu.interpreter import Interpreter
from trtlab.formats.onnx_model import write_model
from trtlab.graph.retype import retype

ENCODER = graph(
    """(int64[B,S] input_ids, int64[B,S] attention_mask, float[100,24] table, int64[1] last, int64[1] one, float least)
        => (float[B,24] y) {
        e = Gather(table, input_ids)  f = Cast<to=1>(attention_mask)  m = Unsqueeze(f, last)  k = Mul(e, m)
        s = ReduceSum<keepdims=0>(k, one)  n = ReduceSum<keepdims=0>(m, one)  c = Clip(n, least)  y = Div(s, c) }""",
    17,
    table=normal(100, 24),
    last=np.array([2]),
    one=np.array([1]),
    least=np.float32(1e-9),
)
IN_FP32 = Interpreter(ENCODER).run
RANDOM = np.random.default_rng(0)
SENTENCES = [np.r_[1, RANDOM.integers(3, 100, length - 2), 2] for length in (5, 9, 12, 7, 16, 10)]


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(ENCODER, Path("m.onnx"))
    Path("meant").mkdir()
    for number, sentence in enumerate(SENTENCES):
        np.savez(f"meant/{number}.npz", **padded([sentence]), token_type_ids=0 * sentence[None])

    def judge(batches, run=IN_FP32, results=(), **settings):
        engine = {"id": "e", "library": "ONNX Runtime", "providers": ["CPUExecutionProvider"]}
        capture = write_capture(Path("calls"), [call(feeds, run(feeds), engine=engine) for feeds in batches])
        return trtlab.investigate("m.onnx", "meant", observed=[capture, *results], **settings)

    return judge


def padded(sentences, width=None, is_left=False, pad=0):
    width = width or max(map(len, sentences))
    margins = [(width - len(row), 0) if is_left else (0, width - len(row)) for row in sentences]
    ids = [np.pad(row, margin, constant_values=pad) for row, margin in zip(sentences, margins, strict=True)]
    mask = [np.pad(np.ones_like(row), margin) for row, margin in zip(sentences, margins, strict=True)]
    return {"input_ids": np.array(ids), "attention_mask": np.array(mask)}


def in_threes(**how):
    return [padded(SENTENCES[:3], **how), padded(SENTENCES[3:], **how)]


def alone():
    return [padded([sentence]) for sentence in SENTENCES]


def states(result):
    return [answer.state for answer in result.program.answers]


@pytest.mark.parametrize(
    "batches",
    [
        in_threes(),
        in_threes(is_left=True, pad=99),
        [padded([sentence], 32) for sentence in SENTENCES],
        [padded(sorted(SENTENCES, key=len))],
    ],
    ids=["right", "left", "to a fixed length", "sorted"],
)
def test_padding_that_the_mask_leaves_out_is_right(judge, batches):
    result = judge(batches)
    assert (result.verdict, states(result)) == ("match", ["right", "right", "unknown"])


@pytest.mark.parametrize(("spoil", "words"), [(np.ones_like, "all ones"), (lambda mask: 1 - mask, "inverted")])
def test_a_wrong_mask_is_named(judge, spoil, words):
    result = judge([feeds | {"attention_mask": spoil(feeds["attention_mask"])} for feeds in in_threes()])
    assert (result.verdict, result.cause.id, result.cause.proof) == ("mismatch", "attention-mask", "reproduced")
    assert words in result.cause.summary


def test_a_sentence_that_is_cut_short_in_its_batch_never_passes(judge):
    result = judge([padded([sentence[:12] for sentence in SENTENCES])])
    assert result.verdict == "incomplete" and "1 of your 6 inputs" in result.summary


def test_a_sentence_is_not_paired_with_another_of_its_length(judge):
    result = judge([padded([sentence[1:-1]]) for sentence in SENTENCES])
    assert (
        result.verdict == "mismatch" and "in call 1, the input had the shape 1x3, and not 1x5" in result.cause.summary
    )


def test_plain_fp16_rounding_is_no_loss_of_range(judge):
    in_fp16 = Interpreter(retype(ENCODER, "fp16")).run  # as on the CPU, where only the weights are rounded
    result = judge(alone(), in_fp16)
    assert result.verdict == "incomplete" and "--precision fp16" in result.summary and not result.culprits
    stated = judge(alone(), in_fp16, precision="fp16")
    assert stated.verdict == "rounding" and "trtlab forecast" in stated.summary


@pytest.mark.parametrize("files", [1, 6])
def test_a_result_that_is_no_output_leaves_the_other_answers(judge, files):
    Path("results").mkdir()
    for number in range(files):
        np.save(f"results/{number}.npy", normal(2, 3))
    result = judge(alone(), results=["results"])
    assert (result.verdict, states(result)) == ("incomplete", ["right", "right", "unknown"])
    assert "could not be compared" in result.summary


@pytest.mark.parametrize(("spoil", "verdict"), [(np.copy, "match"), (np.ones_like, "mismatch")])
def test_padding_has_to_be_masked_although_only_the_tokens_are_given(judge, spoil, verdict):
    for number, sentence in enumerate(SENTENCES):
        np.savez(f"meant/{number}.npz", input_ids=sentence[None])
    result = judge([feeds | {"attention_mask": spoil(feeds["attention_mask"])} for feeds in in_threes()])
    assert result.verdict == verdict
