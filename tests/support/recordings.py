"""The ways in which users save outputs. Each takes the outputs and a folder, and gives the value of `observed`."""

import json

import numpy as np


def in_binary(outputs, folder):
    np.savez(folder / "y.npz", **outputs)
    return folder / "y.npz"


def as_json(outputs, folder):
    (folder / "y.json").write_text(json.dumps({name: array.tolist() for name, array in outputs.items()}))
    return folder / "y.json"


def as_rounded_json(outputs, folder):
    return as_json({name: np.round(a, 3) if a.dtype.kind == "f" else a for name, a in outputs.items()}, folder)


def tokens(array, style):
    return [style % value if array.dtype.kind == "f" else str(int(value)) for value in array.flat]


def as_trtexec_json(outputs, folder):
    entries = [
        f'{{"name": "{name}", "dimensions": "{"x".join(map(str, a.shape))}", "values": [{", ".join(tokens(a, "%g"))}]}}'
        for name, a in outputs.items()
    ]
    (folder / "y.json").write_text(f"[{', '.join(entries)}]")
    return folder / "y.json"


def as_trtexec_log(outputs, folder):
    blocks = [f"[I] {n}: ({'x'.join(map(str, a.shape))})\n[I] {' '.join(tokens(a, '%g'))}" for n, a in outputs.items()]
    (folder / "y.log").write_text("\n".join(["[I] Output Tensors:", *blocks]))
    return folder / "y.log"


def as_tables(outputs, folder):
    for name, array in outputs.items():
        rows = [",".join(tokens(np.asarray(row), "%.4f")) for row in array]
        (folder / f"{name}.csv").write_text("\n".join(rows))
    return {name: folder / f"{name}.csv" for name in outputs}


FORMATS = [in_binary, as_json, as_rounded_json, as_trtexec_json, as_trtexec_log, as_tables]
