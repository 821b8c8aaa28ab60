"""Runs trtlab on the node tests that the onnx package generates, on live engines, and holds each verdict
against the suite's own expected output. GRU is left out, because it hangs the GPU.

    python benchmarks/node_suite.py [--jobs 14] [--json FILE]
"""

import argparse
import functools
import json
import os
import tempfile
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx

from trtlab import Case, InputError, Investigation
from trtlab.targets.tensorrt import TensorRT

# Differing grossly: far beyond the suite's own tolerance and any rounding.
RTOL, ATOL = 2e-2, 2e-3


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    for test in collected:
        inputs, outputs = ([as_array(value) for value in side] for side in test.data_sets[0])
        if "gru" not in test.name and all(isinstance(value, np.ndarray | np.generic) for value in inputs + outputs):
            graph = test.model.graph
            feeds, expected = (
                {info.name: np.asarray(value) for info, value in zip(infos, values, strict=False)}
                for infos, values in ((graph.input, inputs), (graph.output, outputs))
            )
            yield test.name, test.model.SerializeToString(), feeds, expected


@functools.cache
def warm_runner():
    return TensorRT()


def judge(test):
    name, model, feeds, expected = test
    row = {"name": name, "gross": None}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(model)
        try:
            case = Case.of({"model": Path(folder, "model.onnx"), "inputs": feeds, "timeout": 30})
            lab = Investigation(case, runner=warm_runner())
            result = lab.infer()
            if result.verdict == "mismatch":
                lab.cure()
        except InputError as error:
            return {**row, "verdict": "refused as input", "note": str(error)}
        except Exception:
            return {**row, "verdict": "trtlab crashed", "note": traceback.format_exc()[-600:]}
    if got := result.tensors.get((0, "tensorrt")):
        row["gross"] = not all(
            got[key].shape == want.shape
            and np.allclose(got[key].astype("f8"), want.astype("f8"), RTOL, ATOL, equal_nan=True)
            for key, want in expected.items()
        )
    link = result.link("tensorrt")
    return {
        **row,
        "verdict": result.verdict,
        "stage": result.stage,
        "note": result.cause.summary if result.cause else link.note or result.summary,
        "fix": result.fix.summary if result.fix and result.fix.verified else None,
        "warned": bool(result.hazards),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=14)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    os.environ |= {"TRTLAB_QUIET": "1", "TRTLAB_DEBUG": "1", "OPENBLAS_NUM_THREADS": "1"}
    print(f"onnx {onnx.__version__}", warm_runner().environment())
    suite, started = list(tests()), time.monotonic()
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        rows = list(pool.map(judge, suite))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    print(f"{len(rows)} tests in {time.monotonic() - started:.0f} s:", dict(Counter(row["verdict"] for row in rows)))
    groups = {
        "flagged, and gross": [row for row in rows if row["gross"] and row["verdict"] == "mismatch"],
        "gross, with no verdict": [row for row in rows if row["gross"] and row["verdict"] == "incomplete"],
        "MISSED": [row for row in rows if row["gross"] and row["verdict"] in ("match", "rounding")],
        "FALSE ALARMS": [row for row in rows if row["gross"] is False and row["verdict"] == "mismatch"],
        "CRASHES": [row for row in rows if row["verdict"] == "trtlab crashed"],
    }
    for title, group in groups.items():
        print(f"{title}: {len(group)}", *(row["name"] for row in group[:40]))


if __name__ == "__main__":
    main()
