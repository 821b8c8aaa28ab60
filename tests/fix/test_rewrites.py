"""Every rewrite computes what its node does, over attributes and shapes."""

import pkgutil
from importlib import import_module

import numpy as np
from graphs import graph, normal, one_node
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from trtlab.cpu.interpreter import Interpreter
from trtlab.errors import InputError, NoReference
from trtlab.fix import rewrites
from trtlab.fix.rewrites import (
    barrier,
    batch_first,
    convolution,
    default_attributes,
    function_body,
    grid_sample,
    in_fp32,
    normalization,
    opset,
    padding,
    pooling,
    reductions,
    resize,
    scatter,
)
from trtlab.fix.rewrites import shape as shape_parts
from trtlab.fix.rewrites.catalogue import REWRITES
from trtlab.graph.retype import retype

quick = settings(max_examples=60)
flag, pick = st.integers(0, 1), st.sampled_from


def sizes(rank, low, high):
    return st.lists(st.integers(low, high), min_size=rank, max_size=rank)


def assert_equal(rewrite, model, shape, applies=True, atol=2e-5):
    feeds = {"x": normal(*shape, seed=5)}
    try:
        expected = Interpreter(model).run(feeds)
    except (InputError, NoReference):
        assume(False)
    assume(all(array.size and np.isfinite(array).all() for array in expected.values()))
    changed = rewrite.apply(model, [next(iter(model.graph)).name], {})
    assert (changed is not None) == applies
    if not applies:
        return None
    got = Interpreter(changed).run(feeds)
    for name, array in expected.items():
        np.testing.assert_allclose(got[name], array, rtol=1e-4, atol=atol, strict=True)
    return changed


@st.composite
def windows(draw, ranks=(1, 2, 3)):
    rank = draw(pick(ranks))
    kernel = draw(sizes(rank, 1, 3))
    attributes = {"kernel_shape": kernel, "strides": draw(sizes(rank, 1, 3))}
    attributes["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    return [draw(st.integers(1, 2)), 2, *draw(sizes(rank, 5, 9))], attributes


@settings(max_examples=200)
@given(windows(), pick(["AveragePool", "MaxPool"]), flag, flag, pick(pooling.REWRITES), st.booleans(), pick([1, 1, 2]))
def test_pooling(window, op, ceil, include, rewrite, dynamic, dilation):
    shape, attributes = window
    attributes |= (
        {"count_include_pad": include} if op == "AveragePool" else {"dilations": [dilation] * (len(shape) - 2)}
    )
    padded = any(attributes["pads"]) or bool(ceil and max(attributes["strides"]) > 1)
    applies = rewrite is pooling.REWRITES[1] or (padded and (op == "AveragePool" or dilation == 1))
    changed = assert_equal(rewrite, one_node(op, shape, dynamic=dynamic, ceil_mode=ceil, **attributes), shape, applies)
    assert not applies or not any("ceil_mode" in node.attributes for node in changed.graph)


@settings(max_examples=120)
@given(
    windows(),
    pick(convolution.REWRITES),
    pick([1, 2]),
    pick([1, 2]),
    st.booleans(),
    pick([None, "SAME_UPPER", "SAME_LOWER"]),
)
def test_convolution(window, rewrite, group, dilation, dynamic, auto):
    shape, attributes = window
    if auto:
        del attributes["pads"]
    attributes |= {"auto_pad": auto} if auto else {"dilations": [dilation] * (len(shape) - 2)}
    operands = [normal(4, 2 // group, *attributes["kernel_shape"]), normal(4)]
    strides, kernel = attributes["strides"], attributes["kernel_shape"]
    # SAME pads up to the last window that starts inside, which depends on the size unless the stride is 1.
    overhangs = [(size - 1) % stride < k - 1 for size, stride, k in zip(shape[2:], strides, kernel, strict=True)]
    suits = [any(overhangs) if auto else any(attributes["pads"]), max(strides) > 1, len(kernel) == 3]
    applies = suits[convolution.REWRITES.index(rewrite)] and not (auto and dynamic and max(strides) > 1)
    assert_equal(rewrite, one_node("Conv", shape, 19, operands, dynamic, group=group, **attributes), shape, applies)


@settings(max_examples=150)
@given(
    sizes(2, 2, 9),
    pick(["nearest", "linear", "cubic"]),
    pick(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    pick(["round_prefer_floor", "floor", "ceil"]),
    st.one_of(sizes(2, 2, 14), st.lists(pick([0.5, 1.0, 1.5, 2.0]), min_size=2, max_size=2)),
)
def test_resize(side, mode, rule, nearest, amount):
    operands = (
        [None, np.array([1, 1, *amount], np.float32)] if isinstance(amount[0], float) else [None, None, [1, 2, *amount]]
    )
    model = one_node(
        "Resize", [1, 2, *side], 19, operands, mode=mode, coordinate_transformation_mode=rule, nearest_mode=nearest
    )
    assert "Resize" not in [node.op_type for node in assert_equal(resize.REWRITES[0], model, [1, 2, *side]).graph]


@quick
@given(
    pick([2, 3]).flatmap(lambda rank: sizes(rank, 2, 6)),
    pick(["linear", "nearest"]),
    pick(["zeros", "border", "reflection"]),
    flag,
)
def test_grid_sample(side, mode, padding, aligned):
    grid = normal(2, *[3] * len(side), len(side), seed=sum(side), scale=1.2)
    model = one_node("GridSample", [2, 3, *side], 20, [grid], mode=mode, padding_mode=padding, align_corners=aligned)
    assert_equal(grid_sample.REWRITES[0], model, [2, 3, *side])


@quick
@given(
    pick([0, 1, 2, 4]),
    pick([1, 2, 3]).flatmap(lambda rank: sizes(rank, 2, 5)),
    pick([1e-5, 0.1]),
    st.booleans(),
    pick([normalization.REWRITES[0], *function_body.REWRITES]),
)
def test_group_and_instance_norm(groups, side, epsilon, dynamic, rewrite):
    op, more = ("GroupNormalization", {"num_groups": groups}) if groups else ("InstanceNormalization", {})
    model = one_node(op, [2, 4, *side], 21, [normal(4), normal(4, seed=1)], dynamic, epsilon=epsilon, **more)
    assert_equal(rewrite, model, [2, 4, *side], applies=bool(groups) or rewrite is normalization.REWRITES[0], atol=1e-3)


@quick
@given(sizes(3, 2, 5), pick([-1, -2, 1]), st.booleans(), pick([normalization.REWRITES[1], *function_body.REWRITES]))
def test_layer_norm(shape, axis, biased, rewrite):
    operands = [normal(*shape[axis:])] + ([normal(*shape[axis:], seed=1)] if biased else [])
    assert_equal(rewrite, one_node("LayerNormalization", shape, 18, operands, axis=axis), shape, atol=1e-3)


@quick
@given(
    sizes(3, 1, 5), pick(["ReduceL2", "ReduceMean", "ReduceLogSumExp"]), pick([[0], [-1], [1, 2]]), flag, pick([13, 18])
)
def test_reductions(shape, op, axes, keep, version):
    model = (
        one_node(op, shape, 18, [axes], keepdims=keep)
        if version == 18
        else one_node(op, shape, 13, axes=axes, keepdims=keep)
    )
    assert_equal(reductions.REWRITES[0], model, shape)


@quick
@given(sizes(3, 1, 5), st.integers(-3, 2), st.integers(1, 3))
def test_log_softmax_and_lp_pool(shape, axis, power):
    assert_equal(reductions.REWRITES[1], one_node("LogSoftmax", shape, axis=axis), shape)
    assert_equal(reductions.REWRITES[2], one_node("GlobalLpPool", shape, p=power), shape)


@quick
@given(
    sizes(3, 2, 4),
    pick(["Trilu", "Selu", "Softmax", "HardSigmoid", "Gelu", "LeakyRelu"]),
    pick([*default_attributes.REWRITES, *function_body.REWRITES]),
)
def test_general_moves(shape, op, rewrite):
    assert_equal(
        rewrite, one_node(op, shape, 20), shape, applies=rewrite in default_attributes.REWRITES or op != "Trilu"
    )


@quick
@given(sizes(3, 1, 4), pick(barrier.REWRITES), pick([11, 16, 19]), st.booleans())
def test_barriers_change_no_bit(shape, rewrite, version, dynamic):
    assert_equal(rewrite, one_node("Neg", shape, version, dynamic=dynamic), shape, atol=0)


@quick
@given(sizes(3, 2, 4), pick([[0], [1, 2]]))
def test_opset_and_fp32(shape, axes):
    model = one_node("ReduceMean", shape, 13, axes=axes)
    assert assert_equal(opset.REWRITES[0], model, shape).opset_imports[""] == 21
    half = retype(model, "fp16")
    widened = in_fp32.REWRITES[0].apply(half, ["ReduceMean_0"], {})
    assert [node.outputs[0].dtype.name for node in widened.graph if node.op_type == "ReduceMean"] == ["FLOAT"]
    feeds = {"x": normal(*shape)}
    np.testing.assert_array_equal(Interpreter(widened).run(feeds)["y"], Interpreter(half).run(feeds)["y"])


@settings(max_examples=15)
@given(sizes(3, 1, 4), pick([("RNN", 1), ("LSTM", 4)]))
def test_batch_first(shape, cell):
    operands = [normal(1, 3 * cell[1], shape[2], scale=0.5), normal(1, 3 * cell[1], 3, seed=1, scale=0.5)]
    assert_equal(
        batch_first.REWRITES[0], one_node(cell[0], shape, 19, operands, outputs="y, h", hidden_size=3, layout=1), shape
    )


@quick
@given(sizes(4, -2, 2), pick(["constant", "edge", "wrap", "reflect"]), st.booleans(), st.booleans())
def test_cropping_before_padding(pads, mode, with_axes, dynamic):
    assume(min(pads) < 0)
    operands = [pads, None, [-1, 1]] if with_axes else [[0, *pads[:2], 0, *pads[2:]]]
    model = one_node("Pad", (2, 8, 9), operands=operands, dynamic=dynamic, mode=mode)
    assert_equal(padding.REWRITES[0], model, (2, 8, 9))


@quick
@given(sizes(3, 1, 4), pick(["add", "mul", "max", "min"]), st.integers(-3, 2), st.integers(0, 99), st.booleans())
def test_scatters_with_repeated_and_negative_indices(shape, reduction, axis, seed, dynamic):
    random = np.random.default_rng(seed)
    places = random.integers(-shape[axis], shape[axis], [5 if a == axis % 3 else s for a, s in enumerate(shape)])
    operands = [places, normal(*places.shape)]
    model = one_node("ScatterElements", shape, 18, operands, dynamic, axis=axis, reduction=reduction)
    depth = axis % 3 + 1
    rows = random.integers(np.negative(shape[:depth]), shape[:depth], (2, 3, depth))
    sliced = one_node("ScatterND", shape, 18, [rows, normal(2, 3, *shape[depth:])], dynamic, reduction=reduction)
    for changed in (assert_equal(scatter.REWRITES[0], item, shape) for item in (model, sliced)):
        assert not any("reduction" in node.attributes for node in changed.graph)


@quick
@given(st.integers(-4, 2), pick([{}, {"end": 3}, {"end": -1}]))
def test_a_part_of_a_shape(start, end):
    written = ", ".join(f"{name}={value}" for name, value in {"start": start, **end}.items())
    model = graph(f"(float[2,3,4,5] x) => (int64[] y) {{ y = Shape<{written}>(x) }}")
    assert_equal(shape_parts.REWRITES[0], model, (2, 3, 4, 5))


def test_every_module_of_rewrites_is_in_the_list():
    modules = [import_module(f"{rewrites.__name__}.{item.name}") for item in pkgutil.iter_modules(rewrites.__path__)]
    assert {rewrite for module in modules for rewrite in getattr(module, "REWRITES", ())} == set(REWRITES)
