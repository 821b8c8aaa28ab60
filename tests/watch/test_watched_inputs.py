"""The three answers, from captures of a program whose engine is the model on the CPU."""

from pathlib import Path

import numpy as np
import planted
import pytest
from captures import call, write_capture
from graphs import graph, normal, segmenter
from PIL import Image

import trtlab
from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import InputError
from trtlab.formats.onnx_model import write_model
from trtlab.report.console import describe
from trtlab.report.privacy import shareable
from trtlab.targets.runner import BuildOptions

MODEL = segmenter(("N", 3, 16, 16))
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)
FRAMES = [(pixels.transpose(2, 0, 1)[None] / np.float32(255)).copy() for pixels in PIXELS]
ZEROS = np.zeros_like(FRAMES[0])
TENSORRT_LIKE = {"id": "e", "library": "a stand-in for TensorRT"}


def engine(x):
    return Interpreter(MODEL).run({"x": x})["y"]


def calls_on(inputs, compute=engine, **fields):
    return [call({"x": x}, {"y": compute(x)}, **fields) for x in inputs]


@pytest.fixture
def judge(tmp_path, monkeypatch, without_gpu):
    monkeypatch.chdir(tmp_path)
    write_model(MODEL, Path("m.onnx"))

    def judge(calls, *records, meant=FRAMES, results=(), **settings):
        for folder, arrays in (("meant", meant), ("results", results)):
            Path(folder).mkdir(exist_ok=True)
            for number, array in enumerate(arrays):
                np.save(f"{folder}/{number}.npy", array)
        observed = [write_capture(Path("calls"), calls, *records), *["results"] * bool(len(results))]
        given = {"inputs": "meant" if meant else None, **settings}
        return trtlab.investigate("m.onnx", observed=observed, **given)

    return judge


def answers(result):
    return [answer.state for answer in result.program.answers]


def found(result):
    return result.verdict, result.stage, result.cause.id, result.cause.proof


@pytest.mark.parametrize(
    "inputs",
    [FRAMES, FRAMES[::-1], [ZEROS * np.nan, normal(1, 3, 16, 16), *FRAMES], FRAMES * 2, [np.concatenate(FRAMES)]],
    ids=["in order", "in another order", "after warming up", "twice", "as one batch"],
)
def test_a_healthy_program_passes(judge, inputs):
    result = judge(calls_on(inputs))
    assert (result.verdict, answers(result)) == ("match", ["right", "right", "unknown"])


def test_without_input_only_the_engine_is_judged(judge):
    result = judge(calls_on(FRAMES), meant=())
    assert (result.verdict, answers(result)) == ("match", ["unknown", "right", "unknown"])
    assert result.labels["watched"] == "your program (NumPy)"


MISTAKES = {
    "channel-order": lambda x: x[:, ::-1],
    "input-scale": lambda x: x * 255,
    "input-layout": lambda x: x.transpose(0, 2, 3, 1).reshape(x.shape),
}


@pytest.mark.parametrize("cause", MISTAKES)
@pytest.mark.parametrize("meant", [FRAMES, FRAMES[2:3]], ids=["all inputs", "one of them"])
def test_a_mistake_is_fitted_on_the_input_in_whatever_order_the_calls_come(judge, cause, meant):
    got = [np.ascontiguousarray(MISTAKES[cause](FRAMES[index])) for index in (1, 2, 0, 3)]
    result = judge(calls_on([ZEROS, *got], code="run(x)"), meant=meant)
    assert found(result) == ("mismatch", "caller", cause, "reproduced")
    assert answers(result) == ["wrong", "right", "unknown"]
    first = 0 if len(meant) > 1 else 1
    assert (result.program.call, result.program.site) == (first + 2, "infer.py:12")
    np.testing.assert_array_equal(result.tensors[result.focus, "seen"]["x"], got[first])
    assert "infer.py:12" in describe(result)


def test_a_picture_takes_the_size_and_the_row_that_the_program_gave_it(judge):
    Image.fromarray(PIXELS[0]).save("photo.png")
    result = judge(calls_on([np.concatenate([FRAMES[0], ZEROS, FRAMES[1]])]), inputs="photo.png")
    assert result.verdict == "match"
    assert any("batch of 3, of which your inputs fill 1" in caveat for caveat in result.caveats)


def test_preprocessing_that_trtlab_had_to_guess_is_no_verdict(judge):
    Image.fromarray(PIXELS[0]).save("photo.png")
    result = judge(calls_on([FRAMES[0] * 2 - 1]), inputs="photo.png")
    assert result.verdict == "incomplete" and "--image-mean" in result.summary


def test_an_input_that_no_call_got_is_no_verdict(judge):
    result = judge(calls_on(FRAMES[:3]), meant=FRAMES[3:])
    assert result.verdict == "incomplete" and "No call got your input" in result.summary


def half_of(new, old):
    return np.concatenate([new.ravel()[:384], old.ravel()[384:]]).reshape(new.shape)


@pytest.mark.parametrize(
    "inputs, first, words",
    [
        ([ZEROS, *FRAMES[:3]], 1, "arrives only in call 2"),
        ([*FRAMES[:2], FRAMES[1], FRAMES[3]], 3, "call 3 got the input of call 2 again"),
        ([FRAMES[0], half_of(FRAMES[1], FRAMES[0]), *FRAMES[2:]], 2, "50% of the input of call 2 is left from call 1"),
    ],
)
def test_an_input_left_from_the_frame_before(judge, inputs, first, words):
    result = judge(calls_on(inputs))
    assert found(result) == ("mismatch", "caller", "stale-buffer", "reproduced")
    assert words in result.cause.summary and result.program.call == first


def test_a_stale_part_is_pointed_out_even_without_input(judge):
    result = judge(calls_on([FRAMES[0], half_of(FRAMES[1], FRAMES[0])]), meant=())
    assert any("exactly that of the call before" in caveat for caveat in result.caveats)


def test_an_input_that_changed_during_the_call_never_passes(judge):
    assert "still being written" in judge(calls_on(FRAMES, changed=True), meant=()).summary
    mixed = calls_on(FRAMES, lambda x: engine(half_of(x, ZEROS)), changed=True, synchronous=True)
    assert found(judge(mixed)) == ("mismatch", "caller", "stale-buffer", "reproduced")


def test_the_first_wrong_call_of_a_wrong_engine_is_named_and_not_the_worst(judge):
    other = Interpreter(segmenter(("N", 3, 16, 16), seed=5))
    calls = calls_on(FRAMES)
    for index, share in ((1, 0.1), (3, 1.0)):
        calls[index]["outputs"]["y"] += share * other.run({"x": FRAMES[index]})["y"]
    result = judge(calls)
    assert found(result) == ("mismatch", "engine-file", "unknown", "suspected")
    assert answers(result) == ["right", "wrong", "unknown"] and result.program.call == 2


def test_a_fresh_engine_explains_a_wrong_call_and_has_no_say_beside_right_ones(judge):
    runner = planted.PlantedRunner(planted.Plant("Softsign"))
    wrong = runner.build(MODEL, BuildOptions())

    def beside_fresh_engine(compute):
        capture = write_capture(Path("calls"), calls_on(FRAMES[:1], compute, engine=TENSORRT_LIKE))
        return planted.investigate("m.onnx", None, runner, observed=capture)

    result = beside_fresh_engine(lambda x: wrong.run({"x": x})["y"])
    assert (result.stage, result.culprits[0].op, answers(result)[1]) == ("tensorrt", "Softsign", "wrong")
    assert beside_fresh_engine(engine).verdict == "match"


def test_a_deployed_graph_is_the_one_whose_calls_are_judged(judge):
    write_model(MODEL, Path("deployed.onnx"))
    assert judge(calls_on([FRAMES[0] * 255]), meant=FRAMES[:1], deployed="deployed.onnx").cause.id == "input-scale"


def test_a_wrong_input_and_a_wrong_engine_are_told_apart(judge):
    result = judge(calls_on([x[:, ::-1].copy() for x in FRAMES], lambda x: -engine(x)))
    assert result.cause.id == "channel-order" and answers(result) == ["wrong", "wrong", "unknown"]


def test_an_engine_that_may_be_fp16_is_not_blamed(judge):
    calls = calls_on(FRAMES, lambda x: engine(x) * (1 + normal(1, 3, 16, 16, scale=1e-3)), engine=TENSORRT_LIKE)
    result = judge(calls, tf32=False)
    assert result.verdict == "incomplete" and "--precision fp16" in result.summary
    result = judge(calls, precision="fp16")
    assert result.verdict == "rounding" and [link.backend for link in result.links] == ["ort", "tensorrt", "watched"]


def test_the_final_result_is_the_third_answer(judge):
    calls, right = calls_on([ZEROS, *FRAMES]), [engine(x) for x in FRAMES]
    assert answers(judge(calls, results=right)) == ["right"] * 3
    result = judge(calls, results=[1 / (1 + np.exp(-y)) for y in right])
    assert found(result) == ("mismatch", "caller", "output-activation", "reproduced")
    assert answers(result) == ["right", "right", "wrong"]
    assert found(judge(calls, results=[right[0], *right[:3]]))[2:] == ("stale-buffer", "reproduced")


def test_a_final_result_is_right_for_the_output_of_a_wrong_input(judge):
    got = [x[:, ::-1].copy() for x in FRAMES]
    result = judge(calls_on(got), results=[engine(x) for x in got])
    assert answers(result) == ["wrong", "right", "right"] and not result.further


@pytest.mark.parametrize(
    "more, records, words",
    [
        ([call({}, {}, problem="it is part of a CUDA graph")], [], "could not be watched. At infer.py:12: it is part"),
        ([call({}, {}, problem="TensorRT refused it", failed=True)], [], "1 call of the program failed"),
        ([], [{"kind": "exit", "status": -11}], "ended by signal 11"),
        (calls_on([ZEROS * np.nan]), [], "holds NaN"),
    ],
)
def test_what_was_not_seen_never_passes(judge, more, records, words):
    result = judge([*calls_on(FRAMES), *more], *records)
    assert result.verdict == "incomplete" and words in result.summary


def test_warming_up_is_not_taken_for_an_input_that_was_never_filled(judge):
    in_graph = judge([*calls_on([ZEROS]), call({}, {}, problem="it is part of a CUDA graph")], meant=FRAMES[:1])
    assert in_graph.verdict == "incomplete" and "CUDA graph" in in_graph.summary
    cut_short = judge(calls_on([ZEROS] * 3), {"kind": "limit", "engine": "e"}, meant=FRAMES[:1])
    assert cut_short.verdict == "incomplete" and "--calls" in cut_short.summary
    assert found(judge(calls_on([ZEROS]), meant=FRAMES[:1]))[:3] == ("mismatch", "caller", "stale-buffer")


def test_a_program_that_was_stopped_by_hand_or_ran_on_can_pass(judge):
    records = {"kind": "limit", "engine": "e"}, {"kind": "exit", "status": 1, "interrupted": True}
    result = judge(calls_on([ZEROS, *FRAMES[:2]]), *records)
    assert result.verdict == "match" and any("first 3 calls" in caveat for caveat in result.caveats)


def test_other_models_are_left_out_and_a_fallback_is_said(judge):
    providers = {"providers": ["CPUExecutionProvider"], "asked_for": ["TensorrtExecutionProvider"]}
    other = call({"text": normal(4)}, {"y": normal(4)}, engine={"id": "other"})
    result = judge([other, *calls_on(FRAMES, engine={"id": "e", "library": "ONNX Runtime", **providers})])
    assert result.verdict == "match" and "TensorRT" not in result.labels["watched"]
    assert "fell back to CPUExecutionProvider" in describe(result) and "1 call of other models" in describe(result)
    with pytest.raises(InputError, match=r"takes text \(4\) and gives y; the model takes x"):
        judge([other])
    with pytest.raises(InputError, match="trtlab recorder"):
        judge([])


def test_a_second_model_with_the_same_tensors_is_not_called_a_wrong_engine(judge):
    twin = calls_on(FRAMES, lambda x: np.tanh(x), engine={"id": "twin"})
    result = judge([*calls_on(FRAMES), *twin])
    assert result.verdict == "incomplete" and "several engines" in result.summary


def test_a_private_result_keeps_the_answers_and_none_of_the_program(judge):
    result = shareable(judge(calls_on([FRAMES[0] * 255], code="secret(x)"), meant=FRAMES[:1], private=True))
    assert answers(result) == ["wrong", "right", "unknown"]
    assert "secret" not in repr(result.program) and "infer.py" not in repr(result.program)


def test_an_engine_with_narrower_types_than_the_model(tmp_path, without_gpu):
    model = graph("(int64[3] ids, float[5,4] table) => (float[3,4] y) { y = Gather(table, ids) }", table=normal(5, 4))
    write_model(model, tmp_path / "m.onnx")
    ids = np.array([4, 0, 2], np.int32)
    capture = write_capture(tmp_path / "calls", [call({"ids": ids}, {"y": normal(5, 4)[ids]})])
    assert trtlab.investigate(tmp_path / "m.onnx", observed=capture).verdict == "match"


def test_a_pytorch_source_is_paired_by_order(tmp_path, without_gpu):
    import torch

    module = torch.nn.Conv2d(3, 2, 1).eval()
    got = FRAMES[0][:, ::-1].copy()
    capture = write_capture(tmp_path / "calls", [call({"": got}, {"": module(torch.tensor(got)).detach().numpy()})])
    result = trtlab.investigate(module, FRAMES[0], observed=capture, exporter="legacy")
    assert found(result) == ("mismatch", "caller", "channel-order", "reproduced")
