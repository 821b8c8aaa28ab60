"""Records the inferences of an unedited program. It needs Python 3.6 and NumPy, and no more.

    python3 trtlab_record.py [--out FILE] [--calls N] infer.py photo.jpg

It is one file because it is copied to devices. From the top it holds the capture, the reading of memory, the
recorder, a hook for each library, and the start of the program. docs/watch.md describes the capture's format.

Nothing is imported before the program imports it, since programs set variables such as OMP_NUM_THREADS first.
"""

import argparse
import contextlib
import ctypes
import functools
import hashlib
import json
import linecache
import os
import runpy
import sys
import threading
import types
import warnings
import weakref
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

HEADER = b'{"format": "trtlab-capture", "version": 1}\n'
CAPTURE_VARIABLE = "TRTLAB_CAPTURE"
CALLS_VARIABLE = "TRTLAB_CALLS"
DEFAULT_CALLS = 32
MOST_BYTES = 2**31
# A larger model would take more than a moment to hash, and is known by its size alone.
MOST_HASHED_BYTES = 2**27

ITEM_BYTES = {"bool": 1, "int8": 1, "uint8": 1, "float8_e4m3fn": 1, "float16": 2, "bfloat16": 2, "int16": 2}
ITEM_BYTES.update(uint16=2, float32=4, int32=4, uint32=4, float64=8, int64=8, uint64=8)
_DTYPE_NAMES = {"float": "float32", "half": "float16", "double": "float64", "bf16": "bfloat16"}
_DTYPE_NAMES.update(fp8="float8_e4m3fn", float8e4m3fn="float8_e4m3fn")

Record = Dict[str, Any]


# The capture.


def start_capture(path: Path) -> None:
    """Makes an empty capture. Raises FileExistsError if the path holds something that is no capture."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if b'"trtlab-capture"' not in file.read(len(HEADER)):
                raise FileExistsError(f"{path} exists and is no capture. Choose another name.")
    path.write_bytes(HEADER)


def append(path: Path, record: Record, data: Sequence[bytes] = ()) -> None:
    """Adds a record and its tensors in one write, so that those of several processes do not mix."""
    with path.open("ab", buffering=0) as file:
        file.write(b"".join([json.dumps(record).encode(), b"\n", *data]))


def identity_of(model: Any) -> Record:
    """Returns the size and the SHA-256 of a model or a plan, which is given as a path or as its bytes."""
    is_path = isinstance(model, (str, os.PathLike))
    size = Path(model).stat().st_size if is_path else memoryview(model).nbytes
    if size > MOST_HASHED_BYTES:
        return {"bytes": size}
    data = Path(model).read_bytes() if is_path else model
    return {"bytes": size, "sha256": hashlib.sha256(data).hexdigest()}


# Memory.


class Unwatchable(Exception):
    """A call cannot be recorded. The message completes "The call was not recorded, because ..."."""


class Buffer(NamedTuple):
    """Where a tensor lies. `owner` is any object that has to live while it is read."""

    name: str
    dtype: str
    shape: List[int]
    address: int
    on_device: bool
    owner: Any


def buffer_of(name: str, dtype: str, shape: Any, address: Any, on_device: bool, owner: Any = None) -> Buffer:
    """Takes the type's name in any library's spelling. Raises Unwatchable for a tensor that cannot be read."""
    dtype = _DTYPE_NAMES.get(dtype.lower(), dtype.lower())
    if dtype not in ITEM_BYTES:
        raise Unwatchable(f"a tensor has the type {dtype}")
    buffer = Buffer(name, dtype, [int(size) for size in shape], int(address or 0), on_device, owner)
    if any(size < 0 for size in buffer.shape):
        raise Unwatchable("the shape of a tensor is not set, or depends on the data")
    if size_of(buffer) and not buffer.address:
        raise Unwatchable("a tensor has no address")
    return buffer


def buffer_of_array(name: str, array: Any) -> Buffer:
    """Returns the buffer of a copy of a NumPy array, in plain order."""
    copy = array.copy(order="C")
    return buffer_of(name, copy.dtype.name, copy.shape, copy.ctypes.data, False, copy)


def size_of(buffer: Buffer) -> int:
    """Returns a buffer's size in bytes."""
    return functools.reduce(lambda size, length: size * length, buffer.shape, ITEM_BYTES[buffer.dtype])


def _overlap(first: Buffer, second: Buffer) -> bool:
    return first.address < second.address + size_of(second) and second.address < first.address + size_of(first)


@functools.lru_cache(maxsize=None)
def load_driver() -> Any:
    """Returns NVIDIA's driver, which reads device memory whatever library allocated it."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _cuda(function: str, *arguments: Any) -> None:
    status = getattr(load_driver(), function)(*arguments)
    if status:
        raise Unwatchable(f"{function} gave CUDA's error {status}")


def _created(function: str, *arguments: Any) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _cuda(function, ctypes.byref(handle), *arguments)
    return handle


def _context_for(buffer: Buffer) -> ctypes.c_void_p:
    """Returns the thread's context. A thread that has none gets the one that CUDA's runtime would give it."""
    context = _created("cuCtxGetCurrent")
    if not context.value:
        device, device_ordinal = ctypes.c_int(), 9
        _cuda("cuPointerGetAttribute", ctypes.byref(device), device_ordinal, ctypes.c_void_p(buffer.address))
        context = _created("cuDevicePrimaryCtxRetain", device)
        _cuda("cuCtxSetCurrent", context)
    return context


def _copy(target: int, buffer: Buffer, stream: ctypes.c_void_p) -> None:
    size = ctypes.c_size_t(size_of(buffer))
    _cuda("cuMemcpyDtoHAsync_v2", ctypes.c_void_p(target), ctypes.c_void_p(buffer.address), size, stream)


def read_now(buffer: Buffer) -> bytes:
    """Returns what a buffer holds. Device memory is read on a stream that waits for none of the program's."""
    size = size_of(buffer)
    if not buffer.on_device or not size:
        return ctypes.string_at(buffer.address, size)
    _context_for(buffer)
    host, non_blocking = ctypes.create_string_buffer(size), 1
    stream = _created("cuStreamCreate", non_blocking)
    _copy(ctypes.addressof(host), buffer, stream)
    _cuda("cuStreamSynchronize", stream)
    _cuda("cuStreamDestroy_v2", stream)
    return host.raw


class Reader:
    """Reads the buffers of a call that has finished when it returns."""

    def read(self, buffer: Buffer) -> Callable[[], bytes]:
        """Takes what the buffer holds at this point of the program. Returns a function that gives those bytes."""
        data = read_now(buffer)
        return lambda: data

    def when_read(self, then: Callable[[], None]) -> None:
        """Calls `then` once all that `read` was asked for has arrived."""
        then()


class StreamReader(Reader):
    """Reads in the order of the program's stream, and never makes the program wait for that stream."""

    # Page-locked memory by context and size. It is used again, since freeing it would wait for the whole GPU.
    _spare: Dict[Tuple[Any, int], List[int]] = {}

    def __init__(self, stream: int) -> None:
        self._stream = ctypes.c_void_p(stream)
        self._context = ctypes.c_void_p()
        self._blocks: List[Tuple[List[int], int]] = []

    def read(self, buffer: Buffer) -> Callable[[], bytes]:
        """Queues a copy of the buffer. Raises Unwatchable while the stream is being made into a CUDA graph."""
        size = size_of(buffer)
        if not buffer.on_device or not size:
            return super().read(buffer)
        if not self._context.value:
            self._open(buffer)
        block = self._block(size)
        _copy(block, buffer, self._stream)
        return lambda: ctypes.string_at(block, size)

    def when_read(self, then: Callable[[], None]) -> None:
        """Waits in another thread, which Python in turn waits for before it exits."""
        if not self._context.value:
            then()
            return
        blocking_without_timing = 3
        event = _created("cuEventCreate", blocking_without_timing)
        _cuda("cuEventRecord", event, self._stream)
        threading.Thread(target=self._wait, args=(event, then), daemon=False).start()

    def _open(self, buffer: Buffer) -> None:
        self._context = _context_for(buffer)
        capturing = ctypes.c_int()
        _cuda("cuStreamIsCapturing", self._stream, ctypes.byref(capturing))
        if capturing.value:
            raise Unwatchable("it is part of a CUDA graph, whose replays do not pass through Python")
        # Programs drop their context right after their last call, which would free the copies before they are written.
        load_driver().cuCtxAttach(ctypes.byref(ctypes.c_void_p()), 0)

    def _block(self, size: int) -> int:
        size = 1 << (size - 1).bit_length()
        spare = self._spare.setdefault((self._context.value, size), [])
        try:
            block = spare.pop()
        except IndexError:
            block = _created("cuMemHostAlloc", ctypes.c_size_t(size), 0).value or 0
        self._blocks.append((spare, block))
        return block

    def _wait(self, event: ctypes.c_void_p, then: Callable[[], None]) -> None:
        # On an error, the capture goes on saying that the call did not finish.
        with contextlib.suppress(Unwatchable, OSError):
            _cuda("cuCtxSetCurrent", self._context)
            # Otherwise waiting here would break a CUDA graph that the program has begun to capture.
            relaxed = ctypes.c_int(2)
            load_driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(relaxed))
            _cuda("cuEventSynchronize", event)
            then()
            _cuda("cuEventDestroy_v2", event)
            for spare, block in self._blocks:
                spare.append(block)


# The recorder.


class Inference:
    """One call of one library. A subclass takes the arguments of the method that it stands for."""

    # The stream that the call is queued on. None if the call has finished when it returns.
    stream: Optional[int] = None
    # Whether the program may rightly overwrite the inputs before the call has finished.
    releases_inputs = False

    @staticmethod
    def engine_of(*arguments: Any) -> Any:
        """Returns the object whose calls are counted, from the method's arguments; None if it is no inference."""
        return arguments[0]

    def describe(self) -> Record:
        """Returns the `engine` of the call's record."""
        raise NotImplementedError

    def inputs(self) -> List[Buffer]:
        """Returns the inputs, before the call."""
        raise NotImplementedError

    def outputs(self, result: Any) -> List[Buffer]:
        """Returns the outputs, after the call has returned `result`."""
        raise NotImplementedError


class _Recording:
    """Writes one call: at its start, so that a crash leaves a trace, and again with its tensors."""

    def __init__(self, path: Path, record: Record) -> None:
        self._path = path
        self._record = record
        self._has_failed = False

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever goes wrong in recording is said in the capture, and never reaches the program."""
        try:
            yield
        except Unwatchable as reason:
            self.fail(str(reason))
        except Exception as error:
            self.fail(f"the recorder met {type(error).__name__}: {error}")

    def fail(self, problem: str, failed: bool = False) -> None:
        """Writes the call without its tensors. `failed` means that the library refused it."""
        self._has_failed = True
        with contextlib.suppress(OSError):
            append(self._path, dict(self._record, problem=problem, failed=failed))

    def before(self, call: Inference) -> None:
        self._call = call
        self._record["engine"].update(call.describe())
        append(self._path, dict(self._record, problem="the program ended before the call had finished"))
        self._reader = Reader() if call.stream is None else StreamReader(call.stream)
        self._inputs = [(buffer, self._reader.read(buffer)) for buffer in call.inputs()]

    def after(self, result: Any) -> None:
        if result is False:
            self.fail("TensorRT refused it, and returned False", failed=True)
        if self._has_failed:
            return
        call, reader = self._call, self._reader
        self._record["engine"].update(call.describe())  # ONNX Runtime may have fallen back meanwhile
        self._record["synchronous"] = call.stream is None
        self._outputs = [(buffer, reader.read(buffer)) for buffer in call.outputs(result)]
        # A second copy shows an input that was still being written while the engine ran.
        self._again = []
        for buffer, first in self._inputs:
            is_overwritten = call.releases_inputs or any(_overlap(buffer, output) for output, _ in self._outputs)
            self._again.append(reader.read(buffer) if buffer.on_device and not is_overwritten else first)
        reader.when_read(self._write)

    def _write(self) -> None:
        tensors, data = [], []
        for (buffer, first), second in zip(self._inputs, self._again):
            early, late = first(), second()
            tensors.append(_entry(buffer, "input", changed=early != late))
            # A synchronous call may wait for work that the early copy did not wait for.
            data.append(late if self._record["synchronous"] else early)
        for buffer, copy in self._outputs:
            tensors.append(_entry(buffer, "output"))
            data.append(copy())
        append(self._path, dict(self._record, tensors=tensors), data)


def _entry(buffer: Buffer, role: str, **more: Any) -> Record:
    return dict(more, name=buffer.name, role=role, dtype=buffer.dtype, shape=buffer.shape, bytes=size_of(buffer))


def _call_site() -> Record:
    """Returns the innermost line that is the user's own, or else the innermost of an installed package."""
    frames = []
    frame: Any = sys._getframe()
    while frame:
        if frame.f_globals is not globals() and not frame.f_code.co_filename.startswith("<"):
            frames.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    library = str(Path(os.__file__).parent)
    own = [(file, line) for file, line in frames if "-packages" not in file and not file.startswith(library)]
    file, line = (own or frames or [("", 0)])[0]
    return {"file": file, "line": line, "code": linecache.getline(file, line).strip()}


class Recorder:
    """Wraps the libraries' methods, and records the first `most_calls` calls of each engine."""

    def __init__(self, path: Path, most_calls: int) -> None:
        self._path = path
        self._most_calls = most_calls
        self._thread = threading.local()
        # What is known of each engine or session: its record, and how often it was called.
        self._engines: Any = weakref.WeakKeyDictionary()
        self._calls: Any = weakref.WeakKeyDictionary()

    def watch(self, owner: Any, method: str, kind: Any) -> None:
        """Records the calls of a class's method, each as an Inference of that kind."""

        def around(original: Any, *arguments: Any, **keywords: Any) -> Any:
            engine = None if getattr(self._thread, "is_inside", False) else kind.engine_of(*arguments)
            if engine is None:
                return original(*arguments, **keywords)
            recording = None if self.is_done_with(engine) else self._begin(engine, method)
            if recording:
                with recording.guarded():
                    recording.before(kind(*arguments, **keywords))
            self._thread.is_inside = True  # a compiled module calls engines, which are not calls of their own
            try:
                result = original(*arguments, **keywords)
            except Exception as error:
                if recording:
                    recording.fail(f"it raised {type(error).__name__}: {error}", failed=True)
                raise
            finally:
                self._thread.is_inside = False
            if recording:
                with recording.guarded():
                    recording.after(result)
            return result

        _wrap(owner, method, around)

    def identify(self, engine: Any, **facts: Any) -> Record:
        """Adds to the record of an engine, and returns that."""
        record = self._engines.setdefault(engine, {"id": os.urandom(6).hex()})
        record.update(facts)
        return record

    def is_done_with(self, engine: Any) -> bool:
        """Returns whether all of an engine's calls that are to be recorded have been."""
        return self._calls.get(engine, 0) > self._most_calls

    def _begin(self, engine: Any, method: str) -> Optional[_Recording]:
        """Returns None for the call that is past a limit, and notes that in the capture."""
        self._calls[engine] = self._calls.get(engine, 0) + 1
        described = dict(self.identify(engine))
        with contextlib.suppress(OSError):
            if self._calls[engine] <= self._most_calls and self._path.stat().st_size < MOST_BYTES:
                record = {"kind": "call", "id": os.urandom(6).hex(), "method": method, "engine": described}
                return _Recording(self._path, dict(record, **_call_site()))
            self._calls[engine] = self._most_calls + 1
            append(self._path, {"kind": "limit", "engine": described["id"]})
        return None


def _wrap(owner: Any, method: str, around: Callable[..., Any]) -> None:
    """Sends the calls of a method, if this release has it, to `around(original, ...)`."""
    original: Any = getattr(owner, method, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    setattr(owner, method, wrapper)


def _follow(owner: Any, method: str, note: Callable[..., None]) -> None:
    """Calls `note(result, ...)` after each call of a method, with the same arguments."""

    def around(original: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        with contextlib.suppress(Exception):  # a call that needs what was not noted says so itself
            note(result, *arguments, **keywords)
        return result

    _wrap(owner, method, around)


def _refusing(base: Any, reason: str) -> Any:
    """Returns a kind of Inference that is said and not recorded."""

    def refuse(self: Any, *arguments: Any, **keywords: Any) -> None:
        raise Unwatchable(reason)

    return type("Refused", (base,), {"__init__": refuse})


# TensorRT.


class _ExecuteAsyncV3(Inference):
    def __init__(self, context: Any, stream_handle: Any) -> None:
        self._context = context
        self._engine = context.engine
        self.stream = int(stream_handle)
        self.releases_inputs = bool(context.get_input_consumed_event())

    @staticmethod
    def engine_of(*arguments: Any) -> Any:
        return arguments[0].engine

    def describe(self) -> Record:
        package = type(self._engine).__module__.split(".")[0].replace("_bindings", "")
        library = "TensorRT-RTX" if package == "tensorrt_rtx" else "TensorRT"
        return {"library": library, "version": getattr(sys.modules.get(package), "__version__", "")}

    def inputs(self) -> List[Buffer]:
        return self._buffers(are_inputs=True)

    def outputs(self, result: Any) -> List[Buffer]:
        return self._buffers(are_inputs=False)

    def _buffers(self, are_inputs: bool) -> List[Buffer]:
        engine, context, buffers = self._engine, self._context, []
        for index in range(engine.num_io_tensors):
            name = engine.get_tensor_name(index)
            if (engine.get_tensor_mode(name).name == "INPUT") == are_inputs:
                _check_format(engine.get_tensor_format(name))
                dtype, shape = engine.get_tensor_dtype(name).name, context.get_tensor_shape(name)
                on_device = engine.get_tensor_location(name).name == "DEVICE"
                buffers.append(buffer_of(name, dtype, shape, self._address(index, name), on_device))
        return buffers

    def _address(self, index: int, name: str) -> Any:
        return self._context.get_tensor_address(name)


class _ExecuteV2(_ExecuteAsyncV3):
    """Also execute_async_v2. Up to TensorRT 8 it has bindings, of which each profile has its own set."""

    def __init__(self, context: Any, bindings: Any, stream_handle: Any = None, input_consumed: Any = None) -> None:
        self._context = context
        self._engine = context.engine
        self._bindings = bindings
        self.stream = None if stream_handle is None else int(stream_handle)
        self.releases_inputs = input_consumed is not None

    def _buffers(self, are_inputs: bool) -> List[Buffer]:
        engine, context, buffers = self._engine, self._context, []
        if not hasattr(engine, "num_bindings"):
            return super()._buffers(are_inputs)
        count = engine.num_bindings // engine.num_optimization_profiles
        for place in range(count):
            index = max(context.active_optimization_profile, 0) * count + place
            if engine.binding_is_input(index) != are_inputs:
                continue
            _check_format(engine.get_binding_format(index))
            name, shape = engine.get_binding_name(place), context.get_binding_shape(index)
            if engine.is_shape_binding(index) and (are_inputs or not engine.is_execution_binding(index)):
                values = sys.modules["numpy"].array(context.get_shape(index), "int32")
                buffers.append(buffer_of_array(name, values.reshape(tuple(shape))))
            else:
                dtype = engine.get_binding_dtype(index).name
                buffers.append(buffer_of(name, dtype, shape, self._bindings[index], True))
        return buffers

    def _address(self, index: int, name: str) -> Any:
        return self._bindings[index]


def _check_format(layout: Any) -> None:
    if layout.name != "LINEAR":
        raise Unwatchable(f"a tensor lies in the format {layout.name}")


def hook_tensorrt(recorder: Recorder, trt: Any) -> None:
    """Watches the execution contexts of TensorRT, its lean and dispatch runtimes, or TensorRT-RTX."""

    def loaded(engine: Any, runtime: Any, serialized_engine: Any) -> None:
        recorder.identify(engine, **identity_of(serialized_engine))

    # TensorRT 8.5 and 8.6 warn of each use of the binding API.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module=__name__)
    _follow(trt.Runtime, "deserialize_cuda_engine", loaded)
    recorder.watch(trt.IExecutionContext, "execute_async_v3", _ExecuteAsyncV3)
    for method in ("execute_v2", "execute_async_v2"):
        recorder.watch(trt.IExecutionContext, method, _ExecuteV2)
    for method in ("execute", "execute_async"):
        recorder.watch(trt.IExecutionContext, method, _refusing(_ExecuteV2, "it has an implicit batch size"))


# ONNX Runtime.

_CUDA_PROVIDERS = ("cuda", "tensorrt", "nv")


class _Run(Inference):
    """Also run_with_ort_values."""

    def __init__(
        self, session: Any, output_names: Any, input_feed: Any = None, run_options: Any = None, **more: Any
    ) -> None:
        self._session = session
        self._names = output_names or [output.name for output in session.get_outputs()]
        self._feeds = more.get("input_dict_ort_values", input_feed)

    def describe(self) -> Record:
        version = sys.modules["onnxruntime"].__version__
        return {"library": "ONNX Runtime", "version": version, "providers": list(self._session.get_providers())}

    def inputs(self) -> List[Buffer]:
        types = {item.name: item.type for item in self._session.get_inputs()}
        buffers = []
        for name, value in self._feeds.items():
            if isinstance(value, list):
                dtype = _element_type(types[name])
                value = sys.modules["numpy"].array(value, _DTYPE_NAMES.get(dtype, dtype))
            buffers.append(_buffer_of_value(name, value))
        return _in_order_of(self._session.get_inputs(), buffers)

    def outputs(self, result: Any) -> List[Buffer]:
        return _in_order_of(self._session.get_outputs(), map(_buffer_of_value, self._names, result))


class _RunWithBinding(_Run):
    # For each IOBinding, by name: a function that gives each input's buffer, and the outputs in their order.
    bound_inputs: Any = weakref.WeakKeyDictionary()
    bound_outputs: Any = weakref.WeakKeyDictionary()

    def __init__(self, session: Any, iobinding: Any, run_options: Any = None) -> None:
        self._session = session
        self._binding = iobinding
        with contextlib.suppress(RuntimeError, AttributeError):  # the entry, or the options, are not there
            if run_options.get_run_config_entry("disable_synchronize_execution_providers") == "1":
                raise Unwatchable("ONNX Runtime was told not to wait for its provider")

    def inputs(self) -> List[Buffer]:
        bound = self.bound_inputs.get(self._binding, {})
        if not {item.name for item in self._session.get_inputs()} <= set(bound):
            raise Unwatchable("an input is not bound, or was bound in a way that the recorder cannot read")
        return _in_order_of(self._session.get_inputs(), [buffer() for buffer in bound.values()])

    def outputs(self, result: Any) -> List[Buffer]:
        names = self.bound_outputs[self._binding]
        return _in_order_of(self._session.get_outputs(), map(_buffer_of_value, names, self._binding.get_outputs()))


def _in_order_of(described: Any, buffers: Any) -> List[Buffer]:
    """The model's own order pairs the tensors with those of a PyTorch source, which has other names."""
    places = {item.name: place for place, item in enumerate(described)}
    return sorted(buffers, key=lambda buffer: places.get(buffer.name, len(places)))


def _element_type(onnx_type: str) -> str:
    return onnx_type[len("tensor(") : -1] if onnx_type.startswith("tensor(") else onnx_type


def _buffer_of_value(name: str, value: Any) -> Buffer:
    if hasattr(value, "__array_interface__"):
        return buffer_of_array(name, sys.modules["numpy"].asarray(value))
    if not hasattr(value, "is_tensor") or not value.is_tensor():
        raise Unwatchable("one of its values is no tensor")
    on_device = _is_on_device(value.device_name())
    return buffer_of(name, _element_type(value.data_type()), value.shape(), value.data_ptr(), on_device, value)


def _is_on_device(device: str) -> bool:
    if device.lower() not in ("cpu", "cuda", "gpu"):
        raise Unwatchable(f"a tensor lies on a {device} device")
    return device.lower() != "cpu"


def hook_onnxruntime(recorder: Recorder, ort: Any) -> None:
    """Watches sessions with any provider."""
    # For each IOBinding, its session.
    sessions: Any = weakref.WeakKeyDictionary()

    def created(
        _: None,
        session: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Any = None,
        *more: Any,
        **keywords: Any,
    ) -> None:
        asked = [item if isinstance(item, str) else item[0] for item in providers or ()]
        recorder.identify(session, asked_for=asked, **identity_of(path_or_bytes))

    def bind(binding: Any, name: str, buffer: Callable[[], Buffer], is_copied: bool = False) -> None:
        session = sessions[binding]
        if recorder.is_done_with(session):
            return
        bound = _RunWithBinding.bound_inputs.setdefault(binding, {})
        bound[name] = buffer
        first = buffer()
        # A provider on a device copies host memory when it is bound, and misses what is written there later.
        if is_copied or (not first.on_device and session.get_providers()[0].lower().startswith(_CUDA_PROVIDERS)):
            copy = ctypes.create_string_buffer(read_now(first))
            bound[name] = lambda: first._replace(address=ctypes.addressof(copy), owner=copy)

    def array_bound(_: None, binding: Any, name: str, arr_on_cpu: Any) -> None:
        bind(binding, name, lambda: _buffer_of_value(name, arr_on_cpu), not arr_on_cpu.flags.c_contiguous)

    def value_bound(_: None, binding: Any, name: str, ortvalue: Any) -> None:
        bind(binding, name, lambda: _buffer_of_value(name, ortvalue))

    def address_bound(
        _: None,
        binding: Any,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Any,
        buffer_ptr: int,
    ) -> None:
        # ONNX Runtime has checked that the type is the model's.
        dtype = next(_element_type(item.type) for item in sessions[binding].get_inputs() if item.name == name)
        sizes = list(shape)
        bind(binding, name, lambda: buffer_of(name, dtype, sizes, buffer_ptr, _is_on_device(device_type)))

    def output_bound(_: None, binding: Any, name: str, *more: Any, **keywords: Any) -> None:
        names = _RunWithBinding.bound_outputs.setdefault(binding, [])
        if name not in names:
            names.append(name)

    _follow(ort.InferenceSession, "__init__", created)
    _follow(ort.IOBinding, "__init__", lambda _, binding, session: sessions.update({binding: session}))
    _follow(ort.IOBinding, "bind_cpu_input", array_bound)
    _follow(ort.IOBinding, "bind_ortvalue_input", value_bound)
    _follow(ort.IOBinding, "bind_input", address_bound)
    _follow(ort.IOBinding, "bind_output", output_bound)
    _follow(ort.IOBinding, "bind_ortvalue_output", output_bound)
    _follow(ort.IOBinding, "clear_binding_inputs", lambda _, binding: _RunWithBinding.bound_inputs.pop(binding))
    _follow(ort.IOBinding, "clear_binding_outputs", lambda _, binding: _RunWithBinding.bound_outputs.pop(binding))
    recorder.watch(ort.InferenceSession, "run", _Run)
    recorder.watch(ort.InferenceSession, "run_with_ort_values", _Run)
    recorder.watch(ort.InferenceSession, "run_with_iobinding", _RunWithBinding)
    for method in ("run_async", "run_with_ortvaluevector"):
        recorder.watch(ort.InferenceSession, method, _refusing(_Run, f"the recorder does not read {method}"))


# Torch-TensorRT.


class _ModuleCall(Inference):
    """A call of a whole compiled module, which may hold several engines with PyTorch's operators between them."""

    _holds_engines: Any = weakref.WeakKeyDictionary()

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        torch = sys.modules["torch"]
        named = [("", tensor) for tensor in _tensors_in(arguments)]
        named += [(name, tensor) for name, value in keywords.items() for tensor in _tensors_in(value)]
        self._inputs = named
        devices = [tensor.device for _, tensor in named if tensor.is_cuda]
        self.stream = torch.cuda.current_stream(devices[0]).cuda_stream if devices else None

    @staticmethod
    def engine_of(*arguments: Any) -> Any:
        torch = sys.modules["torch"]
        is_compiling = hasattr(torch, "compiler") and getattr(torch.compiler, "is_compiling", bool)()
        if is_compiling or torch.jit.is_tracing():
            return None
        if any(type(item) is not torch.Tensor for item in _tensors_in(arguments)):
            return None  # stand-ins for tensors, with which a module is traced
        module = next(item for item in arguments if isinstance(item, torch.nn.Module))
        known = _ModuleCall._holds_engines
        # The compiler puts the engines into a graph module that it has already called.
        if module not in known or not (known[module] or isinstance(module, torch.jit.ScriptModule)):
            known[module] = any(map(_is_engine, module.modules()))
        return module if known[module] else None

    def describe(self) -> Record:
        return {"library": "Torch-TensorRT", "version": sys.modules["torch_tensorrt"].__version__}

    def inputs(self) -> List[Buffer]:
        return [_buffer_of_tensor(name, tensor) for name, tensor in self._inputs]

    def outputs(self, result: Any) -> List[Buffer]:
        return [_buffer_of_tensor("", tensor) for tensor in _tensors_in(result)]


def _is_engine(module: Any) -> bool:
    """Returns whether a module runs an engine itself: as it was compiled, or as it was saved and loaded."""
    with contextlib.suppress(AttributeError, RuntimeError):  # only graph modules and scripts have code
        return type(module).__name__.endswith("TorchTensorRTModule") or "execute_engine" in module.code
    return False


def _tensors_in(value: Any) -> List[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, sys.modules["torch"].Tensor) else []


def _buffer_of_tensor(name: str, tensor: Any) -> Buffer:
    plain = tensor.detach().contiguous()
    dtype = str(plain.dtype).replace("torch.", "")
    return buffer_of(name, dtype, plain.shape, plain.data_ptr(), plain.is_cuda, plain)


def hook_torch_tensorrt(recorder: Recorder, torch_tensorrt: Any) -> None:
    """Watches compiled modules from outside, since their default runtime never passes through TensorRT's Python API."""
    torch = sys.modules["torch"]
    # Each graph module has a class of its own, and all of them call this one.
    recorder.watch(torch.fx.graph_module._WrappedCall, "__call__", _ModuleCall)
    recorder.watch(torch.jit.RecursiveScriptModule, "__call__", _ModuleCall)
    runtime = sys.modules.get("torch_tensorrt.dynamo.runtime")
    alone = _refusing(_ModuleCall, "it is of one engine, and the compiled module was not called as a whole")
    for name in ("TorchTensorRTModule", "PythonTorchTensorRTModule"):
        recorder.watch(getattr(runtime, name, None), "forward", alone)


# The start of the program.

HOOKS = {"onnxruntime": hook_onnxruntime, "torch_tensorrt": hook_torch_tensorrt}
HOOKS.update(dict.fromkeys(["tensorrt", "tensorrt_lean", "tensorrt_dispatch", "tensorrt_rtx"], hook_tensorrt))


class _HookOnImport:
    """A finder of modules that leaves the finding to the others, and hooks a library once it has been imported."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in HOOKS:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            _follow(spec.loader, "exec_module", lambda _, module: self._hook(name, module))
        return spec

    def _hook(self, name: str, module: Any) -> None:
        if module.__name__ == name:  # a loader may serve several modules
            HOOKS[name](self._recorder, module)


def install() -> None:
    """Records into the capture that the environment names, from now on. A second call does nothing."""
    if any(type(finder).__name__ == _HookOnImport.__name__ for finder in sys.meta_path):
        return
    recorder = Recorder(Path(os.environ[CAPTURE_VARIABLE]), int(os.environ.get(CALLS_VARIABLE, DEFAULT_CALLS)))
    sys.meta_path.insert(0, _HookOnImport(recorder))


def main() -> None:
    """Runs the program that the command line names, as Python itself would."""
    parser = argparse.ArgumentParser(description="Records the inferences of a Python program for trtlab.")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: trtlab.capture")
    parser.add_argument("--calls", type=int, metavar="N", help=f"for each engine; default: {DEFAULT_CALLS}")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script, and its arguments")
    options = parser.parse_args()
    if not options.program:
        parser.error("name the program, as in: python3 trtlab_record.py infer.py photo.jpg")
    if options.out or CAPTURE_VARIABLE not in os.environ:
        path = (options.out or Path("trtlab.capture")).absolute()
        try:
            start_capture(path)
        except OSError as error:
            parser.error(str(error))
        os.environ[CAPTURE_VARIABLE] = str(path)
    if options.calls:
        os.environ[CALLS_VARIABLE] = str(options.calls)
    install()
    sys.argv = options.program
    _run(options.program[0], options.is_module)


def _run(program: str, is_module: bool) -> None:
    if sys.path[0] == str(Path(__file__).resolve().parent):
        sys.path[0] = str(Path.cwd() if is_module else Path(program).resolve().parent)
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            # Unlike runpy's, this module outlives the script's last line, as Python's own does.
            script = sys.modules["__main__"] = types.ModuleType("__main__")
            script.__file__ = str(Path(program).absolute())
            exec(compile(Path(program).read_bytes(), script.__file__, "exec"), vars(script))
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals.get("__file__") in (__file__, runpy.__file__):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)


if __name__ == "__main__":
    __name__ = "trtlab_record"  # the program takes the other name
    sys.modules[__name__] = sys.modules["__main__"]
    main()
