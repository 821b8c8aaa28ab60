import numpy as np
import pytest
from graphs import branching, graph, normal, overflowing, saved, segmenter
from planted import LABEL, Plant, PlantedRunner, found, investigate

from trtlab.base.numerics import Numerics
from trtlab.diagnose.search import local_error
from trtlab.diagnose.search.minimize import first_of, minimize
from trtlab.diagnose.search.narrowing import Search
from trtlab.diagnose.search.probe import Prober
from trtlab.formats.onnx_model import read_model
from trtlab.targets.runner import BuildOptions, EngineFailure, run_once

X = normal(1, 3, 16, 16)


def plant_in(model, seed, kinds):
    """Returns the plants, and for each the nodes that the search must name."""
    random, plants, taken = np.random.default_rng(seed), [], set()
    nodes = list(model.graph)
    for kind in kinds:
        while True:
            node = nodes[random.integers(len(nodes))]
            producer = node.inputs[0].producer()
            culprits = [producer.name, node.name] if kind == "fusion" and producer else [node.name]
            if not taken & set(culprits) and (kind != "fusion" or producer):
                break
        taken |= set(culprits)
        plants.append((Plant(node.name, after=culprits[0]) if kind == "fusion" else Plant(node.name, kind), culprits))
    return zip(*plants, strict=True)


def search(model, runner, budget=120):
    feeds, options, failure = {"x": normal(1, 4, 8, 8)}, BuildOptions(Numerics(tf32=False)), None
    try:
        run_once(runner, model, options, feeds)
    except EngineFailure as error:
        failure = error
    faults = Search(Prober(runner, model, feeds, options, budget)).run(failure)
    runner.close()
    return faults


def names(faults):
    return sorted([node.name for node in fault.nodes] for fault in faults)


@pytest.mark.parametrize("seed", range(40))
def test_one_or_two_planted_faults_are_named(seed):
    random, model = np.random.default_rng(seed), branching(seed)
    kinds = random.choice(["wrong", "wrong", "fusion", "fusion", "crash", "hang", "unsupported"], random.integers(1, 3))
    plants, culprits = plant_in(model, seed, kinds)
    assert names(search(model, PlantedRunner(*plants))) == sorted(culprits)


@pytest.mark.parametrize("seed", range(12))
def test_faults_are_named_in_a_graph_of_many_segments(seed, monkeypatch):
    monkeypatch.setattr(local_error, "_SEGMENT_NODES", 3)
    random, model = np.random.default_rng(seed), branching(seed)
    plants, culprits = plant_in(model, seed, random.choice(["wrong", "wrong", "fusion"], 1 + seed % 4))
    assert names(search(model, PlantedRunner(*plants))) == sorted(culprits)


def test_an_early_fault_is_found_without_measuring_the_later_nodes(monkeypatch):
    monkeypatch.setattr(local_error, "_SEGMENT_NODES", 4)
    model, runner = branching(2, length=60), PlantedRunner(Plant(branching(2, length=60).graph[1].name))
    found = Search(Prober(runner, model, {"x": normal(1, 4, 8, 8)}, BuildOptions(Numerics(tf32=False)), 80))
    assert names(found.run()) == [[model.graph[1].name]] and found.rest_is_right
    assert len(found.survey.errors) == runner.builds == 4


@pytest.mark.parametrize("count", range(12))
def test_first_of_finds_the_first_or_none(count):
    for first in range(count + 1):
        assert first_of(range(count), lambda some, first=first: max(some) >= first) == (
            first if first < count else None
        )


@pytest.mark.parametrize("kind", ["crash", "hang"])
def test_a_crash_or_a_hang_is_narrowed_to_its_node(kind):
    model = branching(3, length=8)
    plants, culprits = plant_in(model, 3, [kind])
    faults = search(model, PlantedRunner(*plants))
    assert (names(faults), faults[0].outcome.symptom) == (list(culprits), kind)


def test_a_spent_budget_leaves_the_narrowest_region_so_far():
    model = branching(1, length=40)
    plants, (culprits,) = plant_in(model, 5, ["fusion"])
    (fault,) = search(model, PlantedRunner(*plants), budget=5)
    assert not fault.minimal and set(culprits) <= {node.name for node in fault.nodes} and len(fault.nodes) < 41


def test_minimize_keeps_exactly_what_is_needed():
    assert minimize(range(50), lambda some: {7, 31} <= set(some)) == [7, 31]


def test_an_operator_fault_takes_few_builds_and_keeps_the_runners_label(tmp_path):
    result = investigate(saved(segmenter(), tmp_path), X, PlantedRunner(Plant("Softsign")))
    assert found(result) == ("mismatch", "tensorrt", "operator")
    assert [(c.op, c.before, c.after) for c in result.culprits] == [("Softsign", ["Relu"], ["Conv"])]
    assert [item.op for item in result.node_errors if item.local > 1] == ["Softsign"]
    assert result.node_errors[-1].total > 1
    assert "took 3 builds" in result.experiments[-1] and result.labels["tensorrt"] == LABEL


def test_a_fault_smaller_than_tf32_rounding_is_still_found(tmp_path):
    result = investigate(saved(segmenter(), tmp_path), X, PlantedRunner(Plant("Softsign", size=2e-4)))
    assert result.link("tensorrt").state == "rounding"
    assert found(result) == ("mismatch", "tensorrt", "operator")


def test_rounding_is_confirmed_without_tf32(tmp_path):
    result = investigate(saved(segmenter(), tmp_path), X)
    assert (*found(result), result.cause.proof) == ("rounding", None, "tf32", "cured")


def test_the_variant_that_was_computed_is_named(tmp_path):
    pool = "AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>"
    model = graph(f"(float[1,3,16,16] x) => (float[1,3,8,8] y) {{ t = Exp(x)  y = {pool}(t) }}")
    (culprit,) = investigate(saved(model, tmp_path), X, PlantedRunner(Plant("AveragePool", "overhang"))).culprits
    assert "overhang" in culprit.computed and "last row and column" in culprit.pattern


@pytest.mark.parametrize(("kind", "precision"), [("float16", None), ("float", "fp16")])
def test_overflow_is_a_range_fault_with_its_magnitude(tmp_path, kind, precision):
    feeds = X.astype(np.float16 if kind == "float16" else np.float32)
    result = investigate(saved(overflowing(kind), tmp_path), feeds, precision=precision)
    assert found(result) == ("mismatch", "tensorrt", "range")
    assert result.culprits[0].node == "Mul_2" and "65504" in result.culprits[0].pattern


def test_indices_held_in_fp16_are_a_range_fault(tmp_path):
    model = graph("(int64[40] i) => (int64[40] y) { f = Cast<to=10>(i)  y = Cast<to=7>(f) }")
    result = investigate(saved(model, tmp_path), np.arange(4001, 4041))
    assert found(result) == ("mismatch", "tensorrt", "range") and "whole numbers" in result.cause.summary


def test_underflow_is_a_range_fault(tmp_path):
    model = graph(
        "(float[64] x, float eps) => (float[64] y) { r = Relu(x)  a = Add(r, eps)  y = Log(a) }", eps=np.float32(1e-9)
    )
    assert found(investigate(saved(model, tmp_path), normal(64), precision="fp16")) == ("mismatch", "tensorrt", "range")


def test_a_dynamic_shape_fault_is_proved_by_a_static_engine(tmp_path):
    path, runner = saved(segmenter(("N", 3, "H", "W")), tmp_path), PlantedRunner(Plant("Softsign", "dynamic"))
    result = investigate(path, X, runner, min_shapes="x:1x3x8x8", max_shapes="x:2x3x24x24")
    assert found(result) == ("mismatch", "tensorrt", "dynamic-shape") and result.culprits[0].op == "Softsign"
    assert {trial.static_state for trial in result.shape_trials} == {"rounding"}


def test_bodies_and_external_data_survive_cutting(tmp_path):
    import onnx_ir as ir

    model = graph(
        """(float[4,4] x, bool flag, int64 trips, float[4,4] w) => (float[4,4] y) {
            a = MatMul(x, w)
            b = If(flag) <then_branch = yes () => (float[4,4] t) { t = Mul(a, w) },
                          else_branch = no () => (float[4,4] e) { e = Neg(a) }>
            c = Loop(trips, flag, b) <body = step (int64 i, bool go, float[4,4] v) => (bool on, float[4,4] n)
                                            { on = Identity(go)  n = Add(v, a) }>
            y = Softsign(c) }""",
        w=normal(4, 4), trips=np.int64(3),
    )  # fmt: skip
    ir.save(model, tmp_path / "model.onnx", external_data="weights.bin", size_threshold_bytes=32)
    runner = PlantedRunner(Plant("Softsign", after="Loop"))
    result = investigate(
        tmp_path / "model.onnx", {"x": normal(4, 4, seed=1), "flag": np.array(True)}, runner, tmp_path / "out"
    )
    assert [culprit.op for culprit in result.culprits] == ["Loop", "Softsign"] and result.cause.id == "fusion"
    assert [node.op_type for node in read_model(tmp_path / "out/repro/model.onnx").graph] == ["Loop", "Softsign"]


def test_an_operator_with_no_reference_is_incomplete_or_unsupported(tmp_path):
    path = saved(graph("(float[4] x) => (float[4] y) { y = custom.Mystery(x) }"), tmp_path)
    refused = investigate(path, normal(4), PlantedRunner(Plant("Mystery", "unsupported")))
    assert found(refused) == ("failure", "tensorrt", "unsupported") and refused.culprits[0].op == "Mystery"
    from planted import NoGpu

    assert investigate(path, normal(4), NoGpu()).verdict == "incomplete"


@pytest.mark.parametrize("other", ["Neg(x)", "Neg(y)"], ids=["one", "all"])
def test_random_outputs_get_no_verdict(tmp_path, other):
    body = f"r = RandomNormalLike(x)  y = Add(x, r)  z = {other}"
    path = saved(graph(f"(float[4] x) => (float[4] y, float[4] z) {{ {body} }}"), tmp_path)
    result = investigate(path, normal(4), out=tmp_path / "out")
    assert result.verdict == "incomplete" and "random" in result.summary and "random" in result._repr_html_()
    refused = investigate(path, normal(4), PlantedRunner(Plant("RandomNormalLike", "unsupported")), fix=True)
    assert found(refused) == ("failure", "tensorrt", "unsupported")
