"""The installed product, outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from graphs import saved, segmenter

from trtlab.batch.summary import read_batch

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(
    not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs the git checkout"
)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


@pytest.mark.parametrize("source", [pytest.param("wheel", marks=pytest.mark.slow), "git"])
def test_demo_batch_and_lab_run_from_an_installed_copy(tmp_path, source, without_gpu):
    site, package = tmp_path / "site", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        package = next(tmp_path.glob("trtlab-*.whl"))
    pip("install", "--no-deps", "--target", site, package)

    def run(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert run("-c", "import trtlab.base.bundled as b; print(b.DATA)").stdout.startswith(str(site))
    assert run("-m", "trtlab", "lab", "work", "--jupyter-arg=--version").stdout.startswith("4.")
    saved(segmenter(), tmp_path / "work")
    (tmp_path / "work/one.yaml").write_text("cases: [{name: one, model: model.onnx, inputs: data/images}]")
    assert run("-m", "trtlab", "batch", "work/one.yaml", "--out", "one").returncode == 3
    if source == "git":  # it holds the same files, and the demo takes a minute
        return
    assert run("-m", "trtlab", "demo", "--out", "demo", "--jobs", "2").returncode == 0
    rows = {row.name: row for row in read_batch(tmp_path / "demo").rows}
    assert rows.pop("watched-program").cause == "input-layout"
    assert rows.pop("int8-dark").cause == "calibration"
    assert rows.pop("scatter-kit").culprit == "ScatterND"
    assert rows.pop("encoder-forecast").cause == "range"
    assert (rows.pop("unet-faulty").culprit, {row.verdict for row in rows.values()}) == (
        "GroupNormalization",
        {"rounding"},
    )
    for page in (tmp_path / "demo").glob("*/report.html"):
        origins = {"scatter-kit": "recorded by the kit", "watched-program": "CPUExecutionProvider"}
        origins["int8-dark"] = "your outputs (recorded)"
        origins["encoder-forecast"] = "This is a forecast"
        says_recorded = origins.get(page.parent.name, "recorded on an H100")
        assert page.stat().st_size < 3e6 and says_recorded in page.read_text(encoding="utf-8")
