"""Measures the page of a model of 2,000 nodes with a large mask: its size, and how long Chromium takes to open it.

The fault is planted on the CPU, so this needs no GPU.

    python benchmarks/large_page.py [FOLDER]
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from trtlab.base.bundled import DATA
from trtlab.workflow.execute import report_stored

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from graphs import saved  # noqa: E402
from pages import deep_model  # noqa: E402
from planted import Plant, PlantedRunner, investigate  # noqa: E402

NODES, SIZE, OPENINGS = 2000, (512, 1024), 5


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    photo = Image.open(DATA / "images/galaxies.png").resize(SIZE[::-1], Image.Resampling.BICUBIC)
    image = np.asarray(photo, np.float32).transpose(2, 0, 1)[None] / 255
    model, runner = deep_model(NODES, SIZE), PlantedRunner(Plant("/stages.3/blocks.7/norm/Softsign"))
    result = investigate(saved(model, folder), image, runner, folder / "out", budget=60)
    page = report_stored(result.folder).with_suffix(".html")
    seconds, processor = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(OPENINGS):
            tab = browser.new_page()
            session = tab.context.new_cdp_session(tab)
            session.send("Performance.enable")
            started = time.perf_counter()
            tab.goto(page.as_uri())
            tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
            seconds.append(time.perf_counter() - started)
            metrics = {item["name"]: item["value"] for item in session.send("Performance.getMetrics")["metrics"]}
            processor.append(metrics["ProcessTime"])
            tab.close()
    print(f"{sum(result.model.operators.values()):,} nodes, of which {len(result.node_errors):,} were measured")
    print(f"{page.stat().st_size / 1e6:.2f} MB, painted in {statistics.median(seconds):.2f} s (median of {OPENINGS})")
    print(f"The tab used {statistics.median(processor):.2f} s of processor time, which other load changes less.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
