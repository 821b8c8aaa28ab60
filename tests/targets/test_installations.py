"""Weakly typed builds, builders that time their kernels, and several TensorRTs in one case, on stand-ins."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from graphs import normal, overflowing, saved, segmenter
from planted import Plant, PlantedRunner, WeaklyTyped, compute, found, investigate, plan_of

import trtlab
from trtlab.formats.plan import parse_plan
from trtlab.graph.retype import retype
from trtlab.result import Layer
from trtlab.workflow import investigation

X = normal(1, 3, 16, 16)


def test_the_fp16_flag_leaves_the_graph_as_it_is(tmp_path):
    runner = WeaklyTyped()
    result = investigate(saved(segmenter(opset=17), tmp_path), X, runner, trtexec="--fp16")
    assert (result.verdict, result.cause.id, result.cause.proof) == ("rounding", "fp16", "cured")
    assert [options.numerics.format for _, options in runner.asked] == ["fp16", "fp32"]
    assert not any(node.op_type == "Cast" for model, _ in runner.asked for node in model.graph)


def test_overflow_is_fixed_by_constraints_under_the_users_flags(tmp_path):
    runner, flags = WeaklyTyped(), "--fp16 --tacticSources=-CUDNN"
    result = investigate(saved(overflowing("float"), tmp_path), X, runner, tmp_path / "out", trtexec=flags, fix=True)
    assert found(result) == ("mismatch", "tensorrt", "range") and result.fix.verified
    assert "--precisionConstraints=obey --layerPrecisions=Mul_2:fp32" in result.fix.trtexec
    assert all(options.flags.tactic_sources == ("-CUDNN",) for _, options in runner.asked)
    assert not (tmp_path / "out/fixed.onnx").exists()


def test_an_engine_whose_builder_kept_an_overflow_in_fp32_is_right(tmp_path):
    model = overflowing("float")
    outputs = compute(model, [], {"x": X}, True)
    result = investigate(saved(model, tmp_path), X, observed=outputs, trtexec="--fp16")
    assert result.verdict in ("match", "rounding")


def test_the_search_and_the_reproducer_keep_the_flags(tmp_path):
    runner = WeaklyTyped(Plant("Softsign"))
    result = investigate(saved(segmenter(opset=17), tmp_path), X, runner, tmp_path / "out", trtexec="--fp16 --directIO")
    assert result.culprits[0].op == "Softsign" and "--fp16" in result.reproducer.commands["trtexec"]
    assert "--directIO" in result.reproducer.commands["trtexec"] and "DIRECT_IO" in runner.asked[-1][1].flags.switches


@pytest.mark.parametrize("wrong_first", [True, False])
def test_one_page_says_which_installation_is_wrong(tmp_path, monkeypatch, wrong_first):
    old, new = WeaklyTyped(Plant("Softsign")), PlantedRunner()
    old.label, new.label = "The old stand-in", "The new stand-in"
    monkeypatch.setattr(investigation, "runners_for", lambda deployment: [old, new] if wrong_first else [new, old])
    result = trtlab.investigate(saved(segmenter(), tmp_path), X, out=tmp_path / "out", report=False, fix=True)
    assert result.summary.startswith("The old stand-in") and re.search(r"The new stand-in #. is right", result.summary)
    assert result.culprits[0].op == "Softsign" and result.fix.verified and new.builds == 2
    assert len(trtlab.load(tmp_path / "out").installations) == 2


class Unlucky(WeaklyTyped):
    """Only its first build gets the wrong kernel."""

    def build(self, model, options):
        self.plants = () if self.asked else [Plant("Softsign")]
        engine = super().build(model, options)
        engine.summary.layers = [Layer("m", "PointWise", ["Softsign_2"], "fast" if self.plants else "slow")]
        return engine


def test_a_kernel_that_only_one_build_chose_is_named(tmp_path):
    runner = Unlucky()
    result = investigate(saved(segmenter(opset=17), tmp_path), X, runner)
    assert (result.cause.id, result.culprits[0].layer) == (
        "nondeterminism",
        "m: fast in one build, and slow in the other",
    )
    assert not runner.asked[-1][1].reuses_timings


@pytest.mark.parametrize("private", [False, True])
def test_saved_against_fresh_names_the_kernels_unless_it_is_private(tmp_path, private):
    case = trtlab.Case.of({"model": saved(segmenter(opset=17), tmp_path), "inputs": X, "private": private})
    study = trtlab.Investigation(case, runner=Unlucky()).compare_saved()
    assert ("m: fast in one build" in study._repr_html_()) != private


def test_an_engine_file_that_differs_by_its_flags_is_not_stale(tmp_path):
    (tmp_path / "model.engine").write_bytes(plan_of(retype(overflowing("float"), "fp16")))
    result = investigate(saved(overflowing("float"), tmp_path), X, WeaklyTyped(), engine=tmp_path / "model.engine")
    assert result.verdict == "mismatch" and result.cause.id in ("build-flags", "range")


def test_an_export_gets_an_opset_that_the_parser_has():
    model, runner = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.AdaptiveAvgPool2d(1)).eval(), WeaklyTyped()
    runner.traits = replace(runner.traits, highest_opset=13, export_opset=13)
    assert investigate(model, X, runner).model.opset == 13
    assert investigate(model, X, opset=13).model.opset == 13


def test_a_newer_opset_than_the_parser_has_is_pointed_out(tmp_path):
    assert "ends at 17" in " ".join(investigate(saved(segmenter(), tmp_path), X, WeaklyTyped()).caveats)


def test_versions_compare_by_their_numbers(tmp_path):
    plan = parse_plan(b"ftrt".ljust(24, b"\0") + bytes([10, 3, 0, 30]) + bytes(8), tmp_path)
    releases = [(10, 3, 0), (10, 3, 0, 30), (10, 3, 0, 26), (10, 30, 0)]
    assert [plan.is_from("TensorRT", release) for release in releases] == [True, True, False, False]


class WrongInOneProfile(PlantedRunner):
    def load(self, plan, options, new_process=False):
        engine = super().load(plan, options)
        engine.summary.profiles = [{"x": [[1, 3, size, size]] * 3} for size in (8, 16, 16)]
        right = engine.run
        engine.run = lambda feeds, profile=0: {"y": right(feeds)["y"] * np.float32([9, 1, 2][profile])}
        return engine


def test_an_engine_file_is_run_under_every_profile_that_admits_the_input(tmp_path):
    model = segmenter((1, 3, "H", "W"))
    (tmp_path / "model.engine").write_bytes(plan_of(model))
    result = investigate(saved(model, tmp_path), X, WrongInOneProfile(), engine=tmp_path / "model.engine")
    assert result.stage == "engine-file" and [line[-2] for line in result.caveats if "wrong under" in line] == ["2"]
