"""Picks the reader for a file of tensors."""

from pathlib import Path

import numpy as np

from trtlab.errors import InputError
from trtlab.formats import image, json_file, npy, number_table, onnx_tensor, torch_file, trtexec
from trtlab.formats.loaded import Loaded, Record, check_file
from trtlab.formats.text import read_text

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".log", ".json", ".out")
RAW_SUFFIXES = (".raw", ".bin", ".dat", ".data", "")
SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".pb", *TEXT_SUFFIXES, *RAW_SUFFIXES, *image.SUFFIXES)


def read(path: Path) -> list[Record]:
    """Returns the file's tensors, from the reader that its suffix and first bytes call for. Raises InputError."""
    suffix = path.suffix.lower()
    # The raw bytes of a list without detections are an empty file.
    head = check_file(path, may_be_empty=suffix in RAW_SUFFIXES)
    is_zip = head.startswith(b"PK\x03\x04")
    if suffix in (".pt", ".pth"):
        return torch_file.read(path)
    if head.startswith(b"\x93NUMPY") or (suffix == ".npy" and not is_zip):
        return npy.read_npy(path)
    if suffix in (".npz", ".npy"):
        return npy.read_npz(path)
    if suffix == ".pb":
        return onnx_tensor.read(path)
    if suffix in image.SUFFIXES:
        return image.read(path)
    if suffix in TEXT_SUFFIXES:
        return _parse_text(read_text(path), path)
    if suffix in RAW_SUFFIXES:
        return trtexec.from_raw(path) or [[Loaded(None, np.fromfile(path, np.uint8), "bytes")]]
    raise InputError(f"{path} is of a kind that trtlab does not read. Use one of {' '.join(filter(None, SUFFIXES))}.")


def _parse_text(text: str, path: Path) -> list[Record]:
    """Returns the tensors in a trtexec log, in JSON, or in a table of numbers."""
    if trtexec.is_log(text):
        return trtexec.from_log(text, path)
    has_json_keys = text.lstrip()[:1] in ("[", "{") and '":' in text.replace(" ", "")[:200]
    if path.suffix.lower() == ".json" or has_json_keys:
        return json_file.parse(text, path)
    return number_table.parse(text, path)
