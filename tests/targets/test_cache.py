import os
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from graphs import normal, segmenter

from trtlab import Case
from trtlab.base import cache, limits
from trtlab.base.numerics import Numerics
from trtlab.export import recall
from trtlab.export.load import load_module
from trtlab.export.torch_model import TorchModel
from trtlab.export.user_code import UserCode
from trtlab.formats.onnx_digest import cache_key_parts
from trtlab.numerics import emulation
from trtlab.numerics.band import Band
from trtlab.targets.runner import BuildOptions, Traits
from trtlab.targets.tensorrt import TensorRT, caching


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTLAB_CACHE", str(tmp_path / "cache"))


def test_the_entry_that_was_used_longest_ago_makes_room(monkeypatch):
    monkeypatch.setattr(limits, "CACHE_BYTES", 45_000)
    for age, key in enumerate("abcd"):
        cache.keep(key, {"a/b:0": normal(2500, seed=age)})
        os.utime(cache.folder() / f"{key}.npz", (age, age))
    np.testing.assert_array_equal(cache.fetch("a")["a/b:0"], normal(2500))
    cache.keep("e", {"x": normal(2500)})
    assert [key for key in "abcde" if cache.fetch(key)] == list("acde")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: b"", lambda data: data[:900] + b"?" + data[901:]]
)
def test_a_damaged_entry_is_a_miss(damage):
    cache.keep("a", {"x": normal(1000)})
    path = cache.folder() / "a.npz"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.fetch("a") is None


def test_a_cache_that_cannot_be_written_keeps_nothing(tmp_path):
    (tmp_path / "cache").touch()
    cache.keep("a", {"x": normal(3)})
    assert cache.fetch("a") is None


def test_draws_are_recalled_only_for_the_same_graph_input_and_arithmetic(monkeypatch):
    monkeypatch.setattr(emulation, "_SLOW_SECONDS", 0)
    draw, drawn = emulation.GraphEmulation.draw, []
    monkeypatch.setattr(emulation.GraphEmulation, "draw", lambda *arguments: drawn.append(1) or draw(*arguments))

    def allowed(weights=0, x=0, tf32=True):
        drawn.clear()
        return Band.of(segmenter(seed=weights), {"x": normal(1, 3, 16, 16, seed=x)}, Numerics(tf32=tf32)).allowed()["y"]

    np.testing.assert_array_equal(allowed(), allowed())
    assert not drawn
    for change in ({"weights": 1}, {"x": 1}, {"tf32": False}):
        allowed(**change)
        assert drawn


def test_an_export_is_recalled_until_its_code_weights_switches_or_settings_change(tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(
        "import os, torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        if torch.jit.is_tracing():\n"
        "            import only_in_export\n"
        "            x = x * only_in_export.FACTOR * self.switch\n"
        "        return super().forward(x)\n"
        "def build():\n"
        "    torch.manual_seed(int(os.environ.get('SEED', 0)))\n"
        "    net = Net(3, 2).eval()\n"
        "    net.switch = float(os.environ.get('SWITCH', 3))\n"
        "    return net\n"
    )
    (tmp_path / "only_in_export.py").write_text("FACTOR = 2.0\n")
    case = Case.of({"model": f"{tmp_path / 'net.py'}:build", "exporter": "legacy"})
    export_for, exports = recall.export_for, []
    monkeypatch.setattr(recall, "export_for", lambda *arguments: exports.append(1) or export_for(*arguments))

    def digest(case=case):
        code = UserCode.of(case)
        model = TorchModel(load_module(case, code), code=code)
        return repr(cache_key_parts(recall.export_or_recall(model, {"x": normal(1, 3)}, case, None)[0].model))

    digests = [digest()]
    assert digest() == digests[0] and len(exports) == 1
    (tmp_path / "only_in_export.py").write_text("FACTOR = 4.0\n")
    digests.append(digest())
    for name in ("SEED", "SWITCH"):
        monkeypatch.setenv(name, "5")
        digests.append(digest())
    digests.append(digest(replace(case, opset=13)))
    assert len(set(digests)) == len(exports) == 5


def test_a_slow_engine_is_built_once_for_the_same_graph_and_options(monkeypatch):
    """The engines are real. Loading one needs a GPU, so without one the plan is handed back as it was kept."""
    monkeypatch.setattr(caching, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(Traits, "is_rtx", False)  # which keeps its kernels instead
    build, built, loaded = TensorRT.build, [], []
    monkeypatch.setattr(TensorRT, "build", lambda *arguments: built.append(build(*arguments)) or built[-1])
    with closing(caching.CachingTensorRT()) as runner:
        if not runner.can_run:
            monkeypatch.setattr(TensorRT, "can_run", True)
            monkeypatch.setattr(TensorRT, "_load", lambda _, plan, *more, **named: loaded.append(plan) or Mock())
        first, again = (runner.build(segmenter(), BuildOptions(timeout=seconds)) for seconds in (600, 500))
        assert len(built) == 1 and (again.summary, again.log) == (first.summary, first.log)
        assert (loaded[0] if loaded else again.plan()) == first.plan()
        runner.build(segmenter(seed=1), BuildOptions())
        runner.build(segmenter(), BuildOptions(optimization_level=1))
        runner.build(segmenter(), BuildOptions().timed_anew())
        assert len(built) == 4
