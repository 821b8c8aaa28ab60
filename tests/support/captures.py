"""Writes captures as docs/watch.md describes them, without the recorder."""

import json


def call(inputs, outputs, **fields):
    return {"inputs": inputs, "outputs": outputs, **fields}


def write_capture(path, calls, *records):
    parts = [b'{"format": "trtlab-capture", "version": 1}\n']
    for number, given in enumerate(calls):
        fields = dict(given)
        arrays = [(role, *item) for role in ("input", "output") for item in fields.pop(f"{role}s").items()]
        changed = fields.pop("changed", False)
        tensors = [
            {"name": name, "role": role, "dtype": array.dtype.name, "shape": array.shape, "bytes": array.nbytes}
            | {"changed": changed and role == "input"}
            for role, name, array in arrays
        ]
        engine = {"id": "e", "library": "NumPy"}
        record = {"kind": "call", "id": str(number), "engine": engine, "file": "infer.py", "line": 12} | fields
        parts += [json.dumps(record | {"tensors": tensors}).encode(), b"\n", *(a.tobytes() for _, _, a in arrays)]
    parts += [json.dumps(record).encode() + b"\n" for record in records]
    path.write_bytes(b"".join(parts))
    return str(path)
