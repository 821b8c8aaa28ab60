"""A model's precision also holds inside the bodies of its nodes."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from graphs import graph, normal, saved
from planted import investigate

import trtlab
from trtlab.cpu.interpreter import Interpreter
from trtlab.graph.retype import is_half, retype


def looping():
    text = """(float[4,16] x, float[16,16] w, int64 trips, bool yes) => (float[4,16] y) {
        start = Relu(x)
        y = Loop(trips, yes, start) <body = step (int64 i, bool go, float[4,16] state) => (bool on, float[4,16] next) {
            on = Identity(go)  mixed = MatMul(state, w)  added = Add(mixed, start)  next = Tanh(added) }> }"""
    return graph(text, w=normal(16, 16, scale=0.2), trips=np.int64(3), yes=np.bool_(True))


def test_a_loops_body_is_converted_and_the_model_stays_valid():
    half, feeds = retype(looping(), "fp16"), {"x": normal(4, 16)}
    onnx.checker.check_model(ir.to_proto(half), full_check=True)
    assert {node.op_type for node in half.graph.all_nodes() if is_half(node)} >= {"Relu", "MatMul", "Add", "Tanh"}
    np.testing.assert_allclose(Interpreter(half).run(feeds)["y"], Interpreter(looping()).run(feeds)["y"], atol=2e-3)


def test_rounding_inside_a_body_is_within_the_band(tmp_path):
    result = investigate(saved(looping(), tmp_path), normal(4, 16), precision="fp16")
    assert (result.verdict, result.cause.id) == ("rounding", "fp16")


@pytest.mark.gpu
def test_a_live_engine_takes_the_converted_body(tmp_path):
    result = trtlab.investigate(saved(looping(), tmp_path), normal(4, 16), precision="fp16")
    assert (result.verdict, result.cause.id) == ("rounding", "fp16")
