"""The capture of a watched program: lines of JSON, each followed by the bytes of its tensors. See docs/watch.md."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from trtlab.base import limits
from trtlab.base.files import is_file
from trtlab.base.tensors import dtype_named
from trtlab.errors import InputError, first_line

VERSION = 1
_MARK = b'"trtlab-capture"'

Size = Annotated[int, msgspec.Meta(ge=0)]
Role = Literal["input", "output"]


class Engine(msgspec.Struct, frozen=True):
    """The engine, session or compiled module that was called."""

    id: str
    library: str = ""
    version: str = ""
    # Of the plan or the ONNX file that it was loaded from.
    bytes: int | None = None
    sha256: str | None = None
    # ONNX Runtime's providers: those that the session has, and those that the program asked for.
    providers: tuple[str, ...] = ()
    asked_for: tuple[str, ...] = ()

    @property
    def uses_tensorrt(self) -> bool:
        """Whether TensorRT computed it, on its own or behind PyTorch or ONNX Runtime."""
        return any("tensorrt" in name.lower() for name in (self.library, *self.providers))


class Tensor(msgspec.Struct):
    """One input or output. Its name is empty where the library has only an order."""

    name: str
    role: Role
    dtype: str
    shape: tuple[Size, ...]
    bytes: Size
    # Its buffer held other values after the call than before it.
    changed: bool = False
    # Where its bytes start in the file, which the reader works out.
    offset: int = 0


class Call(msgspec.Struct):
    """One inference. It has either its tensors or a `problem`, which says why it has none."""

    id: str
    engine: Engine
    method: str = ""
    # Where the program made it.
    file: str = ""
    line: int = 0
    code: str = ""
    tensors: list[Tensor] = []
    # It had finished when it returned.
    synchronous: bool = False
    problem: str | None = None
    # The library refused it.
    failed: bool = False

    def of_role(self, role: Role) -> list[Tensor]:
        """Returns the inputs or the outputs, in their order."""
        return [tensor for tensor in self.tensors if tensor.role == role]


class Exit(msgspec.Struct):
    """How the program ended. A negative status is that of a signal."""

    status: int
    interrupted: bool = False


class _Header(msgspec.Struct):
    version: int


class _Limit(msgspec.Struct):
    engine: str


class _Record(msgspec.Struct):
    kind: str


@dataclass(frozen=True)
class Capture:
    """A capture's records. Tensors stay in the file until they are asked for."""

    path: Path
    # In the order in which they began.
    calls: list[Call]
    # The ids of the engines that were called more often than is recorded.
    limited: set[str]
    exit: Exit | None
    # The file ends within a record.
    is_cut_off: bool

    def array(self, tensor: Tensor) -> np.ndarray:
        """Reads one tensor of a call."""
        data = np.fromfile(self.path, np.uint8, tensor.bytes, offset=tensor.offset)
        return data.view(dtype_named(tensor.dtype)).reshape(tensor.shape)


def is_capture(path: str) -> bool:
    """Returns whether a file is a capture, by its first bytes and whatever it is called."""
    if not is_file(path):
        return False
    with Path(path).open("rb") as file:
        return _MARK in file.readline(100)


def read_capture(path: Path) -> Capture:
    """Reads a capture's records. Raises InputError if it is damaged, or of a later version."""
    calls: dict[str, Call] = {}
    limited: set[str] = set()
    ending = None
    size = path.stat().st_size
    try:
        with path.open("rb") as file:
            header = file.readline(100)
            if header.endswith(b"\r\n"):
                raise ValueError("its line ends were converted")
            if msgspec.json.decode(header, type=_Header).version > VERSION:
                raise InputError(f"{path} is from the recorder of a newer trtlab. Upgrade trtlab.")
            end = file.tell()
            while (line := file.readline(16 * limits.MIB)).endswith(b"\n"):
                # A C++ compiler may write the name of a file in any encoding.
                record = msgspec.json.decode(line.decode(errors="replace"))
                kind = msgspec.convert(record, _Record).kind
                if kind == "call":
                    call = msgspec.convert(record, Call)
                    after = _place_tensors(call, file.tell())
                    if after > size:
                        break
                    file.seek(after)
                    calls[call.id] = call
                elif kind == "limit":
                    limited.add(msgspec.convert(record, _Limit).engine)
                elif kind == "exit":
                    ending = msgspec.convert(record, Exit)
                end = file.tell()
    except (ValueError, TypeError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(f"{path} is damaged ({first_line(error, 120)}). Copy it again, as a binary file.") from None
    return Capture(path, list(calls.values()), limited, ending, is_cut_off=end < size)


def _place_tensors(call: Call, offset: int) -> int:
    """Gives each tensor its offset, and returns where the last one ends."""
    for tensor in call.tensors:
        dtype = dtype_named(tensor.dtype)
        if dtype.hasobject or dtype.itemsize * math.prod(tensor.shape) != tensor.bytes:
            raise ValueError("a tensor's size does not fit its shape and type")
        tensor.offset = offset
        offset += tensor.bytes
    return offset
