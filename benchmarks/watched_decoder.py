"""Watches DistilGPT-2 generate with a KV cache on ONNX Runtime's CPU provider. Needs transformers, and no GPU.

    python benchmarks/watched_decoder.py [--out DIR]

The program runs once as it should, and once with position ids that stop advancing. It also times the program with
and without the recorder. The weights come from Hugging Face.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import trtlab
from trtlab.formats.capture import read_capture
from trtlab.targets.watched.program import record

NAME, PROMPT, LAYERS = "distilbert/distilgpt2", "The capital of France is a city that", 6
STEPS, STUCK_FROM = 12, 3
CACHE = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
PROGRAM = """
import json, sys, numpy as np, onnxruntime as ort
model, tokens, steps, stuck_from = sys.argv[1], *map(json.loads, sys.argv[2:])
session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
past = {item.name: np.zeros((1, 12, 0, 64), "float32") for item in session.get_inputs()[3:]}
new, positions = np.array([tokens]), np.arange(len(tokens))[None]
for step in range(1, steps + 1):
    feeds = {"input_ids": new, "attention_mask": np.ones((1, len(tokens)), "int64"), "position_ids": positions}
    logits, *present = session.run(None, feeds | past)
    past, new = dict(zip(past, present)), logits[:, -1:].argmax(-1)
    tokens.append(int(new[0, 0]))
    positions = positions[:, -1:] + (step + 1 < stuck_from)
"""
TIMED = """
import time, numpy as np, onnx.parser, onnxruntime as ort
model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]> g (float[1] x) => (float[1] y) { y = Neg(x) }')
session, feeds = ort.InferenceSession(model.SerializeToString()), {"x": np.ones(1, "float32")}
times = []
for _ in range(20_000):
    start = time.perf_counter()
    session.run(None, feeds)
    times.append(time.perf_counter() - start)
print(f"{np.median(times) * 1e6:.1f} microseconds for a call of one node")
"""


class WithCache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(NAME, attn_implementation="eager")

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        found = self.model(input_ids, cache, attention_mask=attention_mask, position_ids=position_ids, use_cache=True)
        return found.logits, *(part for layer in found.past_key_values.layers for part in (layer.keys, layer.values))


def export(path):
    example = (torch.ones(1, 3).long(), torch.ones(1, 8).long(), torch.arange(5, 8)[None])
    past = [torch.zeros(1, 12, 5, 64) for _ in CACHE]
    open_size = torch.export.Dim.DYNAMIC
    torch.onnx.export(
        WithCache().eval(),
        (*example, past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{name}" for name in CACHE)],
        output_names=["logits", *(f"present.{name}" for name in CACHE)],
        dynamic_shapes=[{1: open_size}] * 3 + [[{2: open_size}] * len(CACHE)],
        verbose=False,
    )


def chosen_tokens(path):
    capture = read_capture(path)
    return [int(capture.array(call.of_role("output")[0])[0, -1].argmax()) for call in capture.calls]


def median_cpu_seconds(work):
    times = []
    for _ in range(9):
        start = os.times()
        work()
        end = os.times()
        times.append(end.children_user + end.children_system - start.children_user - start.children_system)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=None)
    out = parser.parse_args().out or Path(tempfile.mkdtemp())
    out.mkdir(parents=True, exist_ok=True)
    model, program, capture = out / "distilgpt2.onnx", out / "generate.py", out / "trtlab.capture"
    if not model.exists():
        export(model)
    program.write_text(PROGRAM)
    tokens = json.dumps(AutoTokenizer.from_pretrained(NAME).encode(PROMPT))
    for name, stuck_from in (("healthy", STEPS + 1), (f"stuck from call {STUCK_FROM}", STUCK_FROM)):
        start = time.perf_counter()
        record([sys.executable, str(program), str(model), tokens, str(STEPS), str(stuck_from)], capture)
        result = trtlab.investigate(model, observed=capture, out=out / name.split()[0])
        print(f"{name}: {result.verdict} in {time.perf_counter() - start:.0f} s.", result.cause or result.summary)
        print("its tokens:", chosen_tokens(capture))

    command = [sys.executable, str(program)]
    for name, run in (("unwatched", subprocess.run), ("watched", lambda command: record(command, capture))):
        print(name, flush=True)
        program.write_text(TIMED)
        run(command)
        program.write_text("import onnxruntime")
        seconds = median_cpu_seconds(lambda run=run: run(command))
        print(f"{seconds:.2f} s of CPU time to start Python and import ONNX Runtime")


if __name__ == "__main__":
    main()
