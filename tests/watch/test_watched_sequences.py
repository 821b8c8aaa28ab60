"""Decoders and recurrent models, whose calls follow each other."""

from pathlib import Path

import numpy as np
import pytest
from captures import call, write_capture
from graphs import graph, normal

import trtlab
from trtlab.cpu.interpreter import Interpreter
from trtlab.feed.watched.sequence import CallSequence
from trtlab.feed.watched.state import Step, pairs_by_name
from trtlab.formats.onnx_model import write_model
from trtlab.tasks.choose import tasks_of

DECODER = graph(
    """(int64[B,T] input_ids, int64[B,T] position_ids, int64[B,S] attention_mask, float[B,P,8] past_key,
        float[B,P,8] past_value, float[30,8] words, float[40,8] places, float[8,8] keys, float[8,30] head)
        => (float[B,T,30] logits, float[B,S,8] present_key, float[B,S,8] present_value) {
        w = Gather(words, input_ids)  p = Gather(places, position_ids)  h = Add(w, p)  k = MatMul(h, keys)
        present_key = Concat<axis=1>(past_key, k)  present_value = Concat<axis=1>(past_value, h)
        turned = Transpose<perm=[0,2,1]>(present_key)  scores = MatMul(h, turned)  all = Softmax(scores)
        one = Constant<value_ints=[1]>()  wide = Unsqueeze(attention_mask, one)  mask = Cast<to=1>(wide)
        weights = Mul(all, mask)  seen = MatMul(weights, present_value)  sum = Add(seen, h)
        logits = MatMul(sum, head) }""",
    words=normal(30, 8),
    places=normal(40, 8, seed=1),
    keys=normal(8, 8, seed=2, scale=0.05),
    head=normal(8, 30, seed=3),
)
RECURRENT = graph(
    "(float[1,8] x, float[1,8] h0, float[8,8] w) => (float[1,8] y, float[1,8] hn)"
    "{ m = MatMul(h0, w)  s = Add(m, x)  hn = Tanh(s)  y = Neg(hn) }",
    w=normal(8, 8, scale=0.4),
)


def generate(change=lambda number, feeds, before: {}, prompt=((3, 1, 4),), mask=None, steps=7):
    """`change` gives the inputs that a call gets in place of the right ones."""
    tokens = np.array(prompt)
    mask = np.ones_like(tokens) if mask is None else np.array(mask)
    past = dict.fromkeys(["past_key", "past_value"], np.zeros((len(tokens), 0, 8), np.float32))
    feeds = {"input_ids": tokens, "position_ids": np.maximum(mask.cumsum(1) - 1, 0), "attention_mask": mask, **past}
    calls = []
    for number in range(1, steps + 1):
        if calls:
            feeds |= change(number, feeds, calls[-1]["inputs"])
        outputs = Interpreter(DECODER).run(feeds)
        calls.append(call(feeds, outputs))
        feeds = {
            "input_ids": outputs["logits"][:, -1:].argmax(-1),
            "position_ids": feeds["position_ids"][:, -1:] + 1,
            "attention_mask": np.pad(feeds["attention_mask"], ((0, 0), (0, 1)), constant_values=1),
            "past_key": outputs["present_key"],
            "past_value": outputs["present_value"],
        }
    return calls


def recur(state_for, steps=6):
    calls = []
    for number in range(1, steps + 1):
        feeds = {"x": normal(1, 8, seed=number), "h0": state_for(number, calls) if calls else np.zeros((1, 8), "f")}
        calls.append(call(feeds, Interpreter(RECURRENT).run(feeds)))
    return calls


@pytest.fixture
def judge(tmp_path, monkeypatch, without_gpu):
    monkeypatch.chdir(tmp_path)

    def judge(model, calls, **settings):
        write_model(model, Path("m.onnx"))
        return trtlab.investigate("m.onnx", observed=write_capture(Path("calls"), calls), **settings)

    return judge


def tokens_of(calls):
    return [int(item["outputs"]["logits"][0, -1].argmax()) for item in calls]


def test_position_ids_that_stop_advancing_are_named_at_their_step_with_the_first_other_token(judge):
    calls = generate(lambda number, feeds, before: {"position_ids": before["position_ids"]} if number >= 4 else {})
    result = judge(DECODER, calls)
    assert (result.verdict, result.stage, result.cause.id) == ("mismatch", "caller", "position-ids")
    assert result.program.call == 4 and [answer.state for answer in result.program.answers][:2] == ["wrong", "right"]
    assert "stop advancing: it got position 4 where 5 comes next" in result.cause.summary
    got, right = tokens_of(calls), tokens_of(generate())
    first = next(index for index in range(7) if got[index] != right[index])
    assert f"call {first + 1}: the best is {got[first]}, and should be {right[first]}" in result.cause.summary


def with_past(source, names=("past_key", "past_value")):
    """The mask has to be as long as the past."""

    def change(number, feeds, before):
        if number < 3:
            return {}
        past = dict(zip(names, source(feeds, before), strict=True))
        return past | {"attention_mask": np.ones((1, past["past_key"].shape[1] + 1), np.int64)}

    return change


def hides_new_token(number, feeds, before):
    return {"attention_mask": np.pad(before["attention_mask"], ((0, 0), (0, 1)))} if number >= 3 else {}


@pytest.mark.parametrize(
    "change, cause, words",
    [
        (lambda n, feeds, _: {"position_ids": feeds["position_ids"] * (n < 3)}, "position-ids", "got position 0"),
        (hides_new_token, "attention-mask", "does not advance"),
        (with_past(lambda feeds, before: (before["past_key"], before["past_value"])), "state", "is not updated"),
        (with_past(lambda feeds, _: (feeds["past_value"], feeds["past_key"])), "state", "changed places"),
        (with_past(lambda feeds, _: (feeds["past_key"][:, :0],) * 2), "state", "the initial one again"),
        (with_past(lambda feeds, _: (feeds["past_key"], 0 * feeds["past_value"])), "state", "1 of the 2 state"),
    ],
)
def test_what_a_decoder_loses_between_steps(judge, change, cause, words):
    result = judge(DECODER, generate(change))
    assert (result.verdict, result.cause.id, result.program.call) == ("mismatch", cause, 3)
    assert words in result.cause.summary
    assert "as the network got it" in trtlab.show.diagnosis(result)._repr_html_()


def rows_reversed(number, feeds, before):
    return {name: array[::-1].copy() for name, array in feeds.items()}


def in_half(number, feeds, before):
    return {name: feeds[name].astype("float16").astype("float32") for name in ("past_key", "past_value")}


def window(number, feeds, before):
    past = {name: feeds[name][:, -3:] for name in ("past_key", "past_value")}
    return past | {"attention_mask": feeds["attention_mask"][:, -4:]}


HEALTHY = {
    "one text": generate,
    "two texts": lambda: generate() + generate(prompt=[[7]]),
    "two texts in turn": lambda: [c for pair in zip(generate(), generate(prompt=[[7, 2]]), strict=True) for c in pair],
    "after warming up": lambda: generate(steps=1) * 2 + generate(),
    "padded on the left": lambda: generate(prompt=[[0, 0, 4], [0, 6, 7]], mask=[[0, 0, 1], [0, 1, 1]]),
    "beams": lambda: generate(rows_reversed, prompt=[[1, 2], [5, 6]]),
    "sampled tokens": lambda: generate(lambda number, feeds, before: {"input_ids": np.array([[number]])}),
    "a cache in FP16": lambda: generate(in_half),
    "a sliding window": lambda: generate(window),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_decoding_passes(judge, name):
    assert judge(DECODER, HEALTHY[name]()).verdict == "match"


def test_a_wrong_step_is_judged_on_its_own_inputs(judge):
    calls = generate()
    calls[4]["outputs"]["logits"] = calls[4]["outputs"]["logits"] + normal(1, 1, 30)
    result = judge(DECODER, calls)
    assert result.program.call == 5 and [ratio > 1 for ratio in result.link("watched").ratios].count(True) == 1


def last_state(number, calls):
    return calls[-1]["outputs"]["hn"]


def test_a_recurrent_state_that_is_carried_or_reset_passes(judge):
    assert judge(RECURRENT, recur(last_state) + recur(last_state)).verdict == "match"


def test_a_recurrent_state_that_freezes_is_named(judge):
    result = judge(RECURRENT, recur(lambda number, calls: calls[min(number - 2, 1)]["outputs"]["hn"]))
    assert (result.verdict, result.cause.id, result.program.call) == ("mismatch", "state", 4)


def test_a_state_that_is_never_fed_back_is_no_verdict_until_the_user_says_that_it_is_meant(judge):
    calls = recur(lambda number, calls: np.zeros((1, 8), "f"))
    result = judge(RECURRENT, calls)
    assert result.verdict == "incomplete" and "never what came out" in result.summary
    Path("meant").mkdir()
    for number, item in enumerate(calls):
        np.savez(f"meant/{number}.npz", **item["inputs"])
    assert judge(RECURRENT, calls, inputs="meant").verdict == "match"


@pytest.mark.parametrize(
    "name, output, is_state",
    [
        ("past_key_values.3.key", "present.3.key", True),
        ("past_key_values.0.decoder.value", "present.0.decoder.value", True),
        ("past_0", "present_0", True),
        ("c0", "cn", True),
        ("state", "stateN", True),
        ("r2i", "r2o", True),
        ("cache_in", "cache_out", True),
        ("input_image", "output_image", False),
        ("input", "output", False),
        ("past_key_values.0.key", "present.1.key", False),
    ],
)
def test_the_usual_names_of_state(name, output, is_state):
    assert bool(pairs_by_name(Step({name: normal(2)}, {output: normal(2)}))) == is_state


def test_a_block_whose_tensors_are_only_named_like_state_is_left_alone():
    steps = [Step({"hidden_in": normal(4, seed=n)}, {"hidden_out": normal(4, seed=9 + n)}) for n in range(4)]
    assert not CallSequence(4, steps.__getitem__).breaks
    repeated = [Step({**steps[0].inputs, "t": np.array([n])}, steps[n].outputs) for n in range(4)]
    assert not any(found.is_certain for found in CallSequence(4, repeated.__getitem__).breaks.values())


def test_a_kv_cache_is_not_read_as_a_mask():
    assert tasks_of({"present.0.key": normal(1, 12, 9, 64)})["present.0.key"].name == "tensor"
