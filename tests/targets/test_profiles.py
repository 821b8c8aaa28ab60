"""Engines are built as the user's trtexec command has it: with each --profile block, and as its release reads it."""

import pytest
from graphs import graph, normal, overflowing, saved
from planted import Plant, PlantedEngine, PlantedRunner, WeaklyTyped, compute, investigate

import trtlab
from trtlab import InputError
from trtlab.targets.runner import Traits
from trtlab.targets.tensorrt import agent

PROFILES = (
    "--profile=0 --minShapes=x:1x8 --optShapes=x:2x8 --maxShapes=x:4x8"
    " --profile=1 --minShapes=*:2x8 --optShapes=*:6x8 --maxShapes=*:9x8"
    " --profile=2 --optShapes=x:32x8"
)
RANGES = [[[1, 8], [2, 8], [4, 8]], [[2, 8], [6, 8], [9, 8]], [[32, 8]] * 3]


@pytest.fixture
def model(tmp_path):
    return saved(graph("(float[N,8] x) => (float[N,8] y) { t = Tanh(x) y = Softsign(t) }"), tmp_path)


class ByProfile(PlantedEngine):
    """Refuses an input outside its profile, and is wrong under one that is tuned for the runner's `bad_rows`."""

    def run(self, feeds, profile=None):
        profiles = self.options.profiles or [self.options.shapes]
        admitting = [spans for spans in profiles if agent.admits(spans, feeds)]
        spans = admitting[0] if profile is None else profiles[profile]
        assert spans in admitting
        is_bad = any(span[1][0] == self.runner.bad_rows for span in spans.values())
        return compute(self.model, [Plant("Softsign", "dynamic")] if is_bad else [], feeds, False)


class Profiled(PlantedRunner):
    def __init__(self, bad_rows=None):
        super().__init__()
        self.bad_rows, self.asked = bad_rows, []

    def build(self, model, options):
        self.asked.append(options)
        return ByProfile(self, model, options, ())


def test_each_profile_is_built_and_swept(model):
    runner = Profiled()
    result = investigate(model, normal(2, 8), runner, trtexec=PROFILES)
    assert result.verdict == "match" and [spans["x"] for spans in runner.asked[0].profiles] == RANGES
    rows = {trial.label: trial.shapes["x"][0] for trial in result.shape_trials}
    assert rows.items() >= {"max in profile 0": 4, "max in profile 1": 9, "your shape in profile 1": 2}.items()
    assert rows["min in profile 2"] == 32


def test_a_fault_under_a_later_profile_counts_although_the_first_admits_the_input(model):
    result = investigate(model, normal(2, 8), Profiled(bad_rows=6), trtexec=PROFILES)
    assert (result.verdict, result.stage, result.cause.id) == ("mismatch", "tensorrt", "dynamic-shape")
    wrong = {trial.label[-1] for trial in result.shape_trials if trial.state == "outside"}
    assert wrong == {"1"}


def test_an_input_between_the_profiles_is_refused(model):
    with pytest.raises(InputError, match=r"None of the 3 profiles admits x \(16x8\)"):
        investigate(model, normal(16, 8), Profiled(), trtexec=PROFILES)


def test_a_range_of_the_users_own_takes_the_place_of_all(model):
    runner = Profiled()
    investigate(model, normal(16, 8), runner, trtexec=PROFILES, max_shapes="x:20x8")
    assert runner.asked[0].profiles == () and runner.asked[0].shapes["x"][2] == [20, 8]


def test_the_build_follows_the_releases_trtexec_and_the_page_says_so(model):
    runner = WeaklyTyped()
    result = investigate(model, normal(2, 8), runner, trtexec="--fp16 --memPoolSize=workspace:2G")
    assert {options.workspace for _, options in runner.asked} == {2}
    assert "workspace:2G gives 2 MiB" in " ".join(result.caveats)


def test_best_is_built_with_bf16_on_tensorrt_10(model):
    runner = WeaklyTyped()
    runner.traits = Traits("tensorrt", (10, 8), ("strong", "weak"))
    investigate(model, normal(2, 8), runner, trtexec="--best")
    options = runner.asked[0][1]
    assert (options.numerics.format, options.numerics.int8, list(options.flags.switches)) == ("bf16", True, ["FP16"])


@pytest.mark.gpu
def test_a_real_engine_has_each_profile_and_runs_under_each(model):
    result = trtlab.investigate(model, normal(6, 8), trtexec=PROFILES)
    assert result.verdict in ("match", "rounding") and [spans["x"] for spans in result.engine.profiles] == RANGES
    assert {trial.label[-1] for trial in result.shape_trials if trial.state in ("match", "rounding")} == set("012")


def test_a_fix_gives_no_flag_that_trtexec_8_2_lacks(tmp_path):
    runner = WeaklyTyped()
    runner.traits = Traits("tensorrt", (8, 2, 1), ("weak",))
    model = saved(overflowing("float"), tmp_path)
    fix = investigate(model, normal(1, 3, 16, 16), runner, trtexec="--fp16", fix=True).fix
    assert fix.verified and "Mul_2" in fix.fp32_nodes
    assert fix.trtexec is None and "layer.precision" in fix.summary
