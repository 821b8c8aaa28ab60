"""Judges random graphs of common operators on live engines, and fixes the wrong ones. Needs a GPU.

    python benchmarks/random_graphs.py [--first 0] [--count 2000] [--seeds N ...] [--jobs 14] [--json FILE]

Whether a graph is wrong is settled apart from trtlab's band: by a fixed tolerance against ONNX Runtime.
"""

import argparse
import functools
import itertools
import json
import os
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnxruntime
from graph_generator import random_graph

from trtlab import Case, Investigation
from trtlab.targets.tensorrt import TensorRT

# Of an output's largest value: far beyond what TF32 does to these graphs.
GROSS = 0.02
JUDGED = itertools.count()


@functools.cache
def warm_runner():
    return TensorRT()


def is_gross(model, feeds, outputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    return not all(
        outputs[info.name].shape == want.shape
        and np.allclose(outputs[info.name], want, rtol=0, atol=GROSS * max(np.abs(want).max(), 0.1))
        for info, want in zip(model.graph.output, expected, strict=True)
    )


def judge(seed):
    if next(JUDGED) % 40 == 39:  # its engines pile up until then
        warm_runner().close()
    (model, feeds), row = random_graph(seed), {"seed": seed, "gross": None}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(model.SerializeToString())
        try:
            case = Case.of({"model": Path(folder, "model.onnx"), "inputs": feeds, "timeout": 20})
            lab = Investigation(case, runner=warm_runner())
            result = lab.infer()
            if result.verdict == "mismatch":
                lab.cure()
        except Exception:
            return {**row, "verdict": "trtlab crashed", "note": traceback.format_exc()[-600:]}
    if outputs := result.tensors.get((0, "tensorrt")):
        row["gross"] = is_gross(model, feeds, outputs)
    return {
        **row,
        "verdict": result.verdict,
        "cause": result.cause and result.cause.id,
        "culprits": [culprit.op for culprit in result.culprits],
        "note": result.link("tensorrt").note or result.summary,
        "fix": result.fix.summary if result.fix and result.fix.verified else None,
        "tried": result.fix.tried if result.fix else [],
        "warned": bool(result.hazards),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seeds", type=int, nargs="+", help="these, in place of a range")
    parser.add_argument("--jobs", type=int, default=14)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    os.environ |= {"TRTLAB_QUIET": "1", "TRTLAB_DEBUG": "1", "OPENBLAS_NUM_THREADS": "1"}
    print(warm_runner().environment(), flush=True)
    rows, started = [], time.monotonic()
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        for row in pool.map(judge, options.seeds or range(options.first, options.first + options.count)):
            rows.append(row)
            if row["verdict"] == "mismatch":
                print(row["seed"], row["cause"], *row["culprits"], "->", row["fix"], flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    print(f"{len(rows)} graphs in {time.monotonic() - started:.0f} s:", dict(Counter(row["verdict"] for row in rows)))
    flagged = [row for row in rows if row["verdict"] == "mismatch"]
    groups = {
        "flagged": flagged,
        "not fixed": [row for row in flagged if not row["fix"]],
        "MISSED": [row for row in rows if row["gross"] and row["verdict"] != "mismatch"],
        "flagged, but not gross": [row for row in flagged if not row["gross"]],
        "CRASHES": [row for row in rows if row["verdict"] == "trtlab crashed"],
    }
    for title, group in groups.items():
        print(f"{title}: {len(group)}", *(row["seed"] for row in group[:40]))


if __name__ == "__main__":
    main()
