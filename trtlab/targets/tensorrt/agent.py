"""Drives TensorRT 8.2 to 11 and TensorRT-RTX. It needs Python 3.6, numpy and one of those libraries, and no more.

This is the only code of trtlab that calls TensorRT. It is one file because it travels: down a pipe to another
machine, into each reproducer, and into the kit. From the top it holds the protocol, device memory, trtexec's
reading of its flags, the builder, the runtime, a worker process that offers those, and a supervisor that tells a
crash of that worker from a lost connection.
"""

import contextlib
import ctypes
import importlib
import importlib.util
import itertools
import json
import math
import os
import platform
import queue
import re
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import uuid
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple, Union

import numpy as np

PROTOCOL = 1
PRODUCTS = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT-RTX"}
HEARTBEAT_SECONDS = 2
START_SECONDS = 180
# NumPy has no types for these, so they travel as their bits.
BITS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8"}

_DTYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "FP8": "float8_e4m3fn", "BOOL": "bool"}
_DTYPES.update({name: name.lower() for name in ("INT8", "UINT8", "INT32", "INT64")})
_TRTEXEC_NAMES = {"fp32": "FLOAT", "fp16": "HALF", "chw": "LINEAR"}
_LAYER_FLAGS = {
    "layer_precisions": "--layerPrecisions",
    "layer_output_types": "--layerOutputTypes",
    "layer_devices": "--layerDeviceTypes",
}
_UNIT_BYTES = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30}
_LATEST = (11,)
# Outputs start as NaN, or as an unlikely integer, so that what the engine leaves unwritten shows.
_FLOAT_FILL, _INTEGER_FILL = 0xFF, 0xA5
_WARM_UP_RUNS, _TIMED_RUNS = 10, 50

Message = Dict[str, Any]
Arrays = Dict[str, np.ndarray]


class Failure(Exception):
    """A request that could not be carried out.

    `kind` is unsupported, build, run, crash or hang; or unavailable, for what this machine lacks. `nodes` are those
    that the parser refused: by name, or before TensorRT 10 by their place in the graph.
    """

    def __init__(self, kind: str, message: str, nodes: Sequence[Any] = (), log: str = "") -> None:
        super().__init__(message)
        self.kind, self.message, self.nodes, self.log = kind, message, list(nodes), log


# The protocol. A message is the length of its JSON, that JSON, and then the bytes that the JSON refers to.


def send(pipe: Any, message: Message) -> None:
    """Writes plain data, in which bytes and arrays may stand anywhere."""
    blobs = []

    def refer(value: Any) -> Message:
        if isinstance(value, np.ndarray):
            blobs.append(value.tobytes())
            return {"$bytes": len(blobs[-1]), "dtype": value.dtype.name, "shape": value.shape}
        blobs.append(value)
        return {"$bytes": memoryview(value).nbytes}

    text = json.dumps(message, default=refer).encode()
    for part in [struct.pack("<I", len(text)), text, *blobs]:
        pipe.write(part)
    pipe.flush()


def receive(pipe: Any) -> Message:
    """Returns the pipe's next message. Raises EOFError once it has closed, and ValueError for stray bytes."""

    def read(size: int) -> bytes:
        data = pipe.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def resolve(entry: Message) -> Any:
        if not isinstance(entry.get("$bytes"), int):
            return entry
        data = read(entry["$bytes"])
        return np.frombuffer(data, entry["dtype"]).reshape(entry["shape"]).copy() if "dtype" in entry else data

    (size,) = struct.unpack("<I", read(4))
    if size >= 2**29:  # four bytes of stray text
        raise ValueError("not a message")
    return json.loads(read(size).decode(), object_hook=resolve)


def answer(work: Callable[[], Any]) -> Message:
    """Calls `work`, and returns the reply that holds its value or its failure."""
    try:
        return {"value": work()}
    except Failure as failure:
        return {"failure": vars(failure)}
    except Exception as error:  # raised by Python and not reported by the library, so it says nothing of the model
        message = f"The agent met {type(error).__name__}: {_first_line(error)}"
        return {"failure": vars(Failure("unavailable", message, log=traceback.format_exc()))}


def _first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:400]


# The machine and its device memory.


def describe_machine() -> Dict[str, str]:
    """Returns the Python, the system and the container, for a ticket. Nothing names the user or the host."""
    contained = any(Path(mark).exists() for mark in ("/.dockerenv", "/run/.containerenv"))
    found = {
        "Python": platform.python_version(),
        "OS": f"{platform.system()} {platform.release()} {platform.machine()}",
        "container": "yes" if contained else "none detected",
    }
    with contextlib.suppress(OSError):
        release = re.search(r"R(\d+).*REVISION: ([\d.]+)", Path("/etc/nv_tegra_release").read_text())
        if release:
            found["Jetson Linux"] = ".".join(release.groups())
    return found


def load_driver() -> Any:
    """Returns the CUDA driver's library, or None where there is no NVIDIA driver."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def describe_gpu() -> Dict[str, str]:
    """Returns the first GPU's name and versions, or nothing where there is no driver or no device."""
    cuda = load_driver()
    count, device, version, major, minor = (ctypes.c_int() for _ in range(5))
    if cuda is None or cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return {}
    name, compute_major, compute_minor = ctypes.create_string_buffer(256), 75, 76
    cuda.cuDeviceGet(ctypes.byref(device), 0)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetAttribute(ctypes.byref(major), compute_major, device)
    cuda.cuDeviceGetAttribute(ctypes.byref(minor), compute_minor, device)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    return {
        "GPU": name.value.decode(errors="replace"),
        "GPU count": str(count.value),
        "compute capability": f"{major.value}.{minor.value}",
        "CUDA": f"{version.value // 1000}.{version.value % 1000 // 10}",
        "driver": _driver_version(),
    }


def _driver_version() -> str:
    try:
        nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
    except OSError:
        return "unknown"
    text = ctypes.create_string_buffer(96)
    failed = nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(text, len(text))
    return "unknown" if failed else text.value.decode()


class _DriverMemory:
    """Device memory through the CUDA driver. Like the other kinds, it has a stream, and frees a dropped buffer."""

    name = "driver"

    class _Buffer:
        def __init__(self, cuda: Any) -> None:
            self.pointer, self._cuda = ctypes.c_void_p(), cuda

        def __del__(self) -> None:
            self._cuda.cuMemFree_v2(self.pointer)

    def __init__(self) -> None:
        self._cuda, device, context = load_driver(), ctypes.c_int(), ctypes.c_void_p()
        self._call("cuDeviceGet", ctypes.byref(device), 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)  # the one that TensorRT uses
        self._call("cuCtxSetCurrent", context)
        self._stream, self._start, self._end = map(self._create, ("cuStreamCreate", "cuEventCreate", "cuEventCreate"))
        self.stream = self._stream.value

    def upload(self, data: np.ndarray) -> Tuple[Any, int]:
        buffer, size = self._Buffer(self._cuda), ctypes.c_size_t(data.size)
        self._call("cuMemAlloc_v2", ctypes.byref(buffer.pointer), size)
        self._call("cuMemcpyHtoD_v2", buffer.pointer, ctypes.c_void_p(data.ctypes.data), size)
        return buffer, buffer.pointer.value or 0

    def download(self, buffer: Any, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        self._call("cuMemcpyDtoH_v2", ctypes.c_void_p(data.ctypes.data), buffer.pointer, ctypes.c_size_t(size))
        return data

    def synchronize(self) -> None:
        self._call("cuCtxSynchronize")

    def time_ms(self, work: Callable[[], None]) -> float:
        elapsed = ctypes.c_float()
        self._call("cuEventRecord", self._start, self._stream)
        work()
        self._call("cuEventRecord", self._end, self._stream)
        self._call("cuEventSynchronize", self._end)
        self._call("cuEventElapsedTime", ctypes.byref(elapsed), self._start, self._end)
        return elapsed.value

    def _create(self, function: str) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._call(function, ctypes.byref(handle), 0)
        return handle

    def _call(self, function: str, *arguments: Any) -> None:
        status, words = getattr(self._cuda, function)(*arguments), ctypes.c_char_p()
        if status:
            self._cuda.cuGetErrorString(status, ctypes.byref(words))
            raise RuntimeError(f"{function} failed: {words.value.decode() if words.value else status}")


class _PycudaMemory:
    name = "pycuda"

    def __init__(self) -> None:
        self._cuda = importlib.import_module("pycuda.driver")
        self._cuda.init()
        # TensorRT uses the primary context; pycuda.autoinit would make a second one.
        self._context = self._cuda.Device(0).retain_primary_context()
        self._context.push()
        self._stream = self._cuda.Stream()
        self.stream = self._stream.handle

    def upload(self, data: np.ndarray) -> Tuple[Any, int]:
        buffer = self._cuda.mem_alloc(data.size)
        self._cuda.memcpy_htod(buffer, data)
        return buffer, int(buffer)

    def download(self, buffer: Any, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        self._cuda.memcpy_dtoh(data, buffer)
        return data

    def synchronize(self) -> None:
        self._context.synchronize()

    def time_ms(self, work: Callable[[], None]) -> float:
        start, end = self._cuda.Event(), self._cuda.Event()
        start.record(self._stream)
        work()
        end.record(self._stream)
        end.synchronize()
        return float(end.time_since(start))


class _TorchMemory:
    name = "torch"

    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")
        self._stream = self._torch.cuda.Stream()
        self.stream = self._stream.cuda_stream

    def upload(self, data: np.ndarray) -> Tuple[Any, int]:
        buffer = self._torch.tensor(data, device="cuda")
        return buffer, buffer.data_ptr()

    def download(self, buffer: Any, size: int) -> np.ndarray:
        return buffer[:size].cpu().numpy()

    def synchronize(self) -> None:
        self._torch.cuda.synchronize()

    def time_ms(self, work: Callable[[], None]) -> float:
        start, end = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record(self._stream)
        work()
        end.record(self._stream)
        end.synchronize()
        return float(start.elapsed_time(end))


def _open_memory(name: Optional[str]) -> Any:
    """Returns the kind of device memory of that name: by default pycuda's if it imports, or else the driver's."""
    if name is None:
        with contextlib.suppress(ImportError):
            return _PycudaMemory()
    return {"pycuda": _PycudaMemory, "torch": _TorchMemory}.get(name or "", _DriverMemory)()


# What trtexec makes of a command, as its sampleOptions.cpp and sampleEngines.cpp have it in each release.


def as_trtexec_reads(options: Message, release: Sequence[int], capability: str) -> Tuple[Message, List[str]]:
    """Settles the words of the user's command whose meaning depends on trtexec's release.

    Args:
        options: what the builder is to be told, with the command taken at its word.
        release: TensorRT's, which counts unless the user's log names another. Empty stands for the latest.
        capability: the GPU's compute capability, or "" if there is no GPU.

    Returns:
        The options that this trtexec builds with, and a sentence for each word that does not do what it seems to.
    """
    flags, numerics = dict(options["flags"]), dict(options["numerics"])
    wording = flags["wording"]
    reader = tuple(wording["release"] or release) or _LATEST
    has_bf16 = tuple(release or _LATEST) >= (9,) and release_numbers(capability or "8") >= (8,)
    if wording["best"] and reader >= (9,) and has_bf16 and (numerics["typing"], numerics["format"]) == ("weak", "fp16"):
        numerics["format"] = "bf16"
        flags["switches"] = {**flags["switches"], "FP16": "--fp16"}
    remarks = _settle_patterns(flags, reader)
    workspace = options["workspace"]
    # A setting of the user's own may have taken the place of the command's.
    if wording["workspace"] and workspace == wording["workspace_meant"]:
        workspace, remark = _workspace_as_read(wording["workspace"], workspace, reader)
        remarks += [remark] if remark else []
    flags["wording"] = {**wording, "best": False, "workspace": "", "workspace_meant": 0}
    return {**options, "numerics": numerics, "flags": flags, "workspace": workspace}, remarks


def _workspace_as_read(size: str, meant: int, release: Tuple[int, ...]) -> Tuple[Optional[float], str]:
    """Returns the MiB that trtexec makes of a size with a unit (None for no limit), and a remark if that is amiss."""
    number = float(size.upper().rstrip("KMGIB "))
    last_letter = _UNIT_BYTES[size[-1].upper()]
    if release < (10,):
        read, why = number, "before 10 ignores the unit"
    elif release < (10, 1):
        read, why = number * last_letter, "10.0 multiplies the number by its unit and still takes it as MiB"
    else:
        read, why = number * last_letter / 2**20, "from 10.1 on reads only the unit's last letter"
    if math.ceil(read) == meant:
        return meant, ""
    amount = f"{read:,.0f} MiB" if read >= 1 else f"{read * 2**20:,.0f} bytes"
    remark = f"trtexec {why}, so --memPoolSize=workspace:{size} gives {amount}, as it did here."
    return read if read < 2**20 else None, f"{remark} Write workspace:{meant}, which every release reads as MiB."


def _settle_patterns(flags: Message, release: Tuple[int, ...]) -> List[str]:
    """Changes the layers' settings in `flags` to those that trtexec applies. Returns a remark on each surprise."""
    remarks = []
    for key, flag in _LAYER_FLAGS.items():
        settings = flags[key]
        patterns = [name for name in settings if "*" in name]
        if release < (9,):
            unknown = [name for name in patterns if name != "*" or key == "layer_devices"]
            flags[key] = {name: value for name, value in settings.items() if name not in unknown}
            if unknown:
                remarks.append(f"trtexec before 9 ignores a pattern in {flag}, and so did this build. Name each layer.")
        elif key == "layer_output_types":
            general = settings.get("*", "fp32").split("+")[0]
            flags[key] = {**settings, **dict.fromkeys(patterns, general)}
            if any(settings[name].split("+")[0] != general for name in patterns):
                remarks.append(
                    f"trtexec gives every layer that a pattern in {flag} matches the type {general}, whichever type "
                    "the pattern has, and so did this build. Name each layer."
                )
        elif any(settings[a] != settings[b] and _overlap(a, b) for a, b in itertools.combinations(patterns, 2)):
            remarks.append(
                f"Patterns in {flag} overlap, and trtexec does not prefer the narrower one. On Linux it takes the last "
                "as a rule, and so did this build. Name each layer."
            )
    return remarks


def _overlap(first: str, second: str) -> bool:
    """Returns whether some name matches both patterns."""
    heads, tails = zip(first.split("*", 1), second.split("*", 1))
    short_head, long_head = sorted(heads, key=len)
    short_tail, long_tail = sorted(tails, key=len)
    return bool(long_head.startswith(short_head) and long_tail.endswith(short_tail))


def setting_of(layer: str, settings: Dict[str, str]) -> Optional[str]:
    """Returns the setting under the layer's own name, or else under the last pattern that matches, or else None.

    trtexec takes the first match in a hash table, which GCC's library goes through from its latest entry backwards,
    but for collisions among three or more.
    """
    if layer in settings:
        return settings[layer]
    for pattern in reversed(list(settings)):
        head, star, tail = pattern.partition("*")
        if star and layer.startswith(head) and layer[len(head) :].endswith(tail):
            return settings[pattern]
    return None


# The builder.


class _Setup:
    """Carries `options` into a parsed network and a builder config. `ignored` names what this release cannot do."""

    def __init__(self, trt: Any, builder: Any, network: Any, options: Message) -> None:
        self._trt, self._builder, self._network, self._options = trt, builder, network, options
        self._flags, self._weak = options["flags"], options["numerics"]["typing"] == "weak"
        self._layers = [network.get_layer(index) for index in range(network.num_layers)]
        self._inputs = [network.get_input(index) for index in range(network.num_inputs)]
        self.config = builder.create_builder_config()
        self.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        self.ignored: List[str] = []
        self.calibrator: Any = None
        self._restore_input_names()
        self._expose()
        self._set_numerics()
        self._set_effort()
        self._set_io_formats()
        self._set_layer_types()
        self._set_devices()
        self._set_profiles()

    def _restore_input_names(self) -> None:
        """Undoes the renaming, by the parser of TensorRT 8, of an input that enters a Loop."""
        names = self._options["inputs"]
        if len(names) != len(self._inputs):
            return
        for tensor, name in zip(self._inputs, names):
            if tensor.name not in names:
                tensor.name = name

    def _expose(self) -> None:
        """Marks the inner tensors that the options name as outputs."""
        wanted = set(self._options.get("expose", ()))
        for tensor in [tensor for layer in self._layers for tensor in _results(layer)]:
            if tensor.name in wanted and not tensor.is_network_output:
                self._network.mark_output(tensor)

    def _set_numerics(self) -> None:
        flag, numerics = self._trt.BuilderFlag, self._options["numerics"]
        if not numerics["tf32"] and hasattr(flag, "TF32"):
            self.config.clear_flag(flag.TF32)
        if self._weak and numerics["format"] != "fp32":
            name = numerics["format"].upper()
            if not hasattr(flag, name):
                raise Failure("unavailable", f"TensorRT {self._trt.__version__} has no {name}.")
            self.config.set_flag(getattr(flag, name))
        if self._weak and any(map(_quantizes_to_int8, self._layers)):
            self.config.set_flag(flag.INT8)
        elif self._weak and numerics["int8"]:
            self.config.set_flag(flag.INT8)
            self.config.int8_calibrator = self.calibrator = calibrator(self._trt, self._flags["calibration"])
        for name, spelling in self._flags["switches"].items():
            if hasattr(flag, name):
                self.config.set_flag(getattr(flag, name))
            else:
                self.ignored.append(spelling)

    def _set_effort(self) -> None:
        trt, config = self._trt, self.config
        workspace, level = self._options["workspace"], self._options["optimization_level"]
        if workspace is not None and hasattr(config, "set_memory_pool_limit"):
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, int(workspace * 2**20))
        elif not hasattr(config, "set_memory_pool_limit"):
            # Before 8.4 there is none unless it is set, and many layers cannot do without.
            config.max_workspace_size = int((1024 if workspace is None else workspace) * 2**20)
        if level is not None and hasattr(config, "builder_optimization_level"):
            config.builder_optimization_level = level
        elif level is not None:
            self.ignored.append("--builderOptimizationLevel")
        for entry in self._flags["tactic_sources"]:
            source = _member(trt, "TacticSource", entry[1:])
            if source is not None:
                others = config.get_tactic_sources() & ~(1 << int(source))
                config.set_tactic_sources(others | (1 << int(source)) if entry[0] == "+" else others)
            elif entry[0] == "+":
                self.ignored.append(f"--tacticSources={entry}")
        for entry in self._flags["previews"]:
            feature = _member(trt, "PreviewFeature", entry[1:])
            if feature is None:
                self.ignored.append(f"--preview={entry}")
            else:
                config.set_preview_feature(feature, entry[0] == "+")

    def _set_io_formats(self) -> None:
        outputs = [self._network.get_output(index) for index in range(self._network.num_outputs)]
        for tensor in self._inputs + outputs:
            if tensor.name not in self._flags["io_formats"]:
                continue
            type_name, layouts = self._flags["io_formats"][tensor.name].split(":")
            dtype = _member(self._trt, "DataType", type_name)
            formats = [_member(self._trt, "TensorFormat", layout) for layout in layouts.split("+")]
            if dtype is None or None in formats or (dtype != tensor.dtype and not self._weak):
                self.ignored.append(f"the I/O format {type_name}:{layouts}")
                continue
            if self._weak:
                tensor.dtype = dtype
            tensor.allowed_formats = sum({1 << int(item) for item in formats})

    def _set_layer_types(self) -> None:
        precisions, output_types = self._flags["layer_precisions"], self._flags["layer_output_types"]
        constraints = self._flags["precision_constraints"]
        if not self._weak:
            if precisions or output_types:
                self.ignored.append("the layers' precisions")
            return
        if constraints:
            self.config.set_flag(getattr(self._trt.BuilderFlag, f"{constraints.upper()}_PRECISION_CONSTRAINTS"))
        for layer in filter(_computes_floats, self._layers):
            precision = setting_of(layer.name, precisions)
            if precision:
                layer.precision = self._type(precision)
            types = setting_of(layer.name, output_types)
            if types:
                self._set_output_types(layer, types.split("+"))

    def _set_output_types(self, layer: Any, names: List[str]) -> None:
        """Sets the type of each float output. The last of `names` stands for any further outputs."""
        for index, tensor in enumerate(_results(layer)):
            if _is_float(tensor):
                layer.set_output_type(index, self._type(names[min(index, len(names) - 1)]))

    def _set_devices(self) -> None:
        core, config = self._flags["dla_core"], self.config
        if core is None:
            return
        if core >= getattr(self._builder, "num_DLA_cores", 0):
            raise Failure("unavailable", f"This machine has no DLA core {core}.")
        config.default_device_type, config.DLA_core = self._trt.DeviceType.DLA, core
        for layer in self._layers:
            device = setting_of(layer.name, self._flags["layer_devices"])
            if device:
                config.set_device_type(layer, _member(self._trt, "DeviceType", device))

    def _set_profiles(self) -> None:
        profiles = [self._profile(shapes) for shapes in self._options.get("profiles") or [self._options["shapes"]]]
        if profiles[0] is None:
            return
        for profile in profiles:
            if self.config.add_optimization_profile(profile) < 0:
                raise Failure("build", "The builder refused the shape profile.")
        if self.calibrator is not None:
            self.config.set_calibration_profile(profiles[0])

    def _profile(self, shapes: Message) -> Any:
        """Returns an optimisation profile with these ranges, or None if the network needs none."""
        profile, needed = self._builder.create_optimization_profile(), False
        for tensor in self._inputs:
            try:
                if tensor.is_shape_tensor and tensor.name in self._options["values"]:
                    profile.set_shape_input(tensor.name, *self._options["values"][tensor.name])
                    needed = True
                if -1 in tuple(tensor.shape):
                    profile.set_shape(tensor.name, *shapes[tensor.name])
                    needed = True
            except (RuntimeError, TypeError):  # up to 10.10, a shape input's values have to fit in 32 bits
                advice = "Check the min, opt and max shapes."
                raise Failure("unavailable", f"The builder refused an input's range of shapes. {advice}") from None
        return profile if needed else None

    def _type(self, name: str) -> Any:
        dtype = _member(self._trt, "DataType", name)
        if dtype is None:
            raise Failure("unavailable", f"TensorRT {self._trt.__version__} has no {name}.")
        return dtype


def calibrator(trt: Any, cache: str) -> Any:
    """Returns a calibrator that hands the builder the scales in `cache`.

    Given only a header, it calibrates on what is put in its `batches`.
    """
    header, _, scales = cache.partition("\n")
    by_peak = header.endswith("MinMaxCalibration")
    base: Any = trt.IInt8MinMaxCalibrator if by_peak else trt.IInt8EntropyCalibrator2
    # The builder silently drops a cache of a later release, or of another algorithm than its calibrator's.
    header = f"TRT-{cache_release(release_numbers(trt.__version__))}-"
    header += "MinMaxCalibration" if by_peak else "EntropyCalibration2"

    class Calibrator(base):
        def __init__(self) -> None:
            base.__init__(self)
            # Each has the address of every input.
            self.batches: Iterator[Dict[str, int]] = iter(())
            self.written = ""

        def get_batch_size(self) -> int:
            return 1

        def get_batch(self, names: List[str]) -> Optional[List[int]]:
            batch = next(self.batches, None)
            return None if batch is None else [batch[name] for name in names]

        def read_calibration_cache(self) -> Optional[bytes]:
            return f"{header}\n{scales}".encode() if scales else None

        def write_calibration_cache(self, cache: Any) -> None:
            self.written = bytes(cache).decode()

    return Calibrator()


def cache_release(release: Tuple[int, ...]) -> int:
    """Returns the release as a calibration cache's header has it: 8601 for 8.6.1, and 100300 for 10.3."""
    major, minor, patch = (*release, 0, 0)[:3]
    return major * (10000 if major >= 10 else 1000) + minor * 100 + patch


def _member(trt: Any, enum: str, spelling: str) -> Any:
    """Returns the member of one of the library's enums that trtexec spells in this way, or None."""
    wanted = _TRTEXEC_NAMES.get(spelling.lower(), spelling).replace("_", "").lower()
    members = getattr(getattr(trt, enum, None), "__members__", {})
    return next((value for name, value in members.items() if name.replace("_", "").lower() == wanted), None)


def _results(layer: Any) -> List[Any]:
    return [tensor for tensor in map(layer.get_output, range(layer.num_outputs)) if tensor is not None]


def _is_float(tensor: Any) -> bool:
    return tensor.dtype.name in ("FLOAT", "HALF", "BF16") and not tensor.is_shape_tensor


def _computes_floats(layer: Any) -> bool:
    """Returns whether the layer writes floats. The builder refuses a float precision on any other."""
    return any(map(_is_float, _results(layer)))


def _quantizes_to_int8(layer: Any) -> bool:
    """Returns whether the layer is one of an INT8 Q/DQ pair. TensorRT 8, which has no others, types them as floats."""
    if layer.type.name not in ("QUANTIZE", "DEQUANTIZE"):
        return False
    quantized = layer.get_output(0) if layer.type.name == "QUANTIZE" else layer.get_input(0)
    return quantized.dtype.name not in ("FP8", "INT4", "FP4")


def _refusal(parser: Any) -> Failure:
    """Returns the failure that the parser's errors amount to."""
    reasons, nodes = [], []
    for error in map(parser.get_error, range(parser.num_errors)):
        named = hasattr(error, "node_name")
        what = "a node" if error.node() >= 0 else ""
        if named:
            what = error.node_operator()
        reason = error.desc() if error.desc() != "false" else "no reason given"
        reasons.append(f"The parser refused {what or 'the model'}: {reason}")
        nodes.append(error.node_name() if named else error.node())
    message = "; ".join(dict.fromkeys(reasons[:3])) or "The parser refused the model."
    return Failure("unsupported", message, [node for node in nodes if node not in ("", -1)])


# The runtime. The two classes that follow give one face to the library's two ways of binding tensors.


class _NamedTensors:
    """Binds tensors by name, as TensorRT does from 8.5 on."""

    def __init__(self, trt: Any, engine: Any, context: Any) -> None:
        self._trt, self._engine, self._context = trt, engine, context
        self.names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self.profile = 0

    def describe(self, name: str) -> Message:
        engine = self._engine
        return {
            "is_input": engine.get_tensor_mode(name) == self._trt.TensorIOMode.INPUT,
            "is_shape": engine.is_shape_inference_io(name),
            "on_host": engine.get_tensor_location(name) == self._trt.TensorLocation.HOST,
            "dtype": engine.get_tensor_dtype(name).name,
            "shape": list(engine.get_tensor_shape(name)),
            "format": engine.get_tensor_format(name).name,
        }

    def span(self, name: str, profile: int) -> Any:
        return self._engine.get_tensor_profile_shape(name, profile)

    def layout(self, name: str) -> Tuple[Any, int, int]:
        axis, width = self._engine.get_tensor_vectorized_dim(name), self._engine.get_tensor_components_per_element(name)
        return self._context.get_tensor_strides(name), axis, width

    def set_input(self, name: str, array: np.ndarray) -> bool:
        return self._context.set_input_shape(name, array.shape)

    def set_address(self, name: str, address: int) -> bool:
        return self._context.set_tensor_address(name, address)

    def knows_shapes(self) -> bool:
        try:
            return not self._context.infer_shapes()
        except RuntimeError:  # how it reports shapes that do not fit together
            return False

    def shape(self, name: str) -> Tuple[int, ...]:
        return tuple(self._context.get_tensor_shape(name))

    def shape_values(self, name: str) -> Optional[List[int]]:
        return None

    def enqueue(self, stream: int) -> bool:
        return self._context.execute_async_v3(stream)


class _Bindings:
    """Binds tensors by index, as TensorRT does up to 8.4. Each profile has its own copy of every binding."""

    def __init__(self, trt: Any, engine: Any, context: Any) -> None:
        self._engine, self._context = engine, context
        count = engine.num_bindings // engine.num_optimization_profiles
        self.names = [engine.get_binding_name(index) for index in range(count)]
        self.profile = 0
        self._addresses: Dict[str, int] = {}

    def describe(self, name: str) -> Message:
        engine, index = self._engine, self._index(name, 0)
        return {
            "is_input": engine.binding_is_input(index),
            "is_shape": engine.is_shape_binding(index),
            "on_host": False,
            "dtype": engine.get_binding_dtype(index).name,
            "shape": list(engine.get_binding_shape(index)),
            "format": engine.get_binding_format(index).name,
        }

    def span(self, name: str, profile: int) -> Any:
        return self._engine.get_profile_shape(profile, self._index(name, profile))

    def layout(self, name: str) -> Tuple[Any, int, int]:
        engine, index = self._engine, self._index(name, self.profile)
        axis, width = engine.get_binding_vectorized_dim(index), engine.get_binding_components_per_element(index)
        return self._context.get_strides(index), axis, width

    def set_input(self, name: str, array: np.ndarray) -> bool:
        index = self._index(name, self.profile)
        if self._engine.is_shape_binding(index):
            return self._context.set_shape_input(index, array.reshape(-1).tolist())
        return self._context.set_binding_shape(index, array.shape)

    def set_address(self, name: str, address: int) -> bool:
        self._addresses[name] = address
        return True

    def knows_shapes(self) -> bool:
        return self._context.all_binding_shapes_specified and self._context.all_shape_inputs_specified

    def shape(self, name: str) -> Tuple[int, ...]:
        return tuple(self._context.get_binding_shape(self._index(name, self.profile)))

    def shape_values(self, name: str) -> Optional[List[int]]:
        """Returns the values of an output that is only a shape and is never written to memory, or else None."""
        index = self._index(name, self.profile)
        return None if self._engine.is_execution_binding(index) else self._context.get_shape(index)

    def enqueue(self, stream: int) -> bool:
        addresses = [0] * self._engine.num_bindings
        for name, address in self._addresses.items():
            addresses[self._index(name, self.profile)] = address
        return self._context.execute_async_v2(addresses, stream)

    def _index(self, name: str, profile: int) -> int:
        return profile * len(self.names) + self.names.index(name)


def admits(profile: Message, feeds: Arrays) -> bool:
    """Returns whether each input's shape lies within the profile's range for it."""
    for name, (smallest, _, largest) in profile.items():
        shape = feeds[name].shape
        if len(shape) != len(smallest) or np.any(np.less(shape, smallest)) or np.any(np.greater(shape, largest)):
            return False
    return True


def places_in_memory(shape: Sequence[int], strides: Sequence[int], axis: int, width: int) -> Tuple[np.ndarray, int]:
    """Returns where each element of a tensor lies in its buffer, and how many the padded buffer holds.

    Along `axis`, `width` elements make a vector, and `strides` count vectors. With no such axis it is -1.
    """
    width = width if axis >= 0 else 1
    places, room = np.zeros(shape, np.int64), width
    for index, (size, stride) in enumerate(zip(shape, strides)):
        steps = np.arange(size).reshape([-1] + [1] * (len(shape) - 1 - index))
        if index == axis:
            places += steps // width * stride * width + steps % width
            room = max(room, math.ceil(size / width) * stride * width)
        else:
            places += steps * stride * width
            room = max(room, size * stride * width)
    return places, room


class _Execution:
    """A loaded engine, with every return value of the library checked."""

    def __init__(self, trt: Any, engine: Any, memory: Any, config: Any = None) -> None:
        self._trt, self._engine, self._memory = trt, engine, memory
        self._by_name = hasattr(engine, "num_io_tensors") and not os.environ.get("TRTLAB_BINDING_API")
        self._open_context(config)
        self._config = config  # set after the context, so that it is freed after it
        self._tensors = {name: self._io.describe(name) for name in self._io.names}
        for tensor in self._tensors.values():
            if tensor["dtype"] not in _DTYPES:
                raise Failure("unavailable", f"trtlab cannot bind {tensor['dtype']} tensors. Cast them in the model.")
            tensor["dtype"] = _DTYPES[tensor["dtype"]]
        self._buffers: Dict[str, Any] = {}
        self._is_spent = False
        self._allocator = output_allocator(trt, self._allocate) if self._by_name else None

    def describe(self) -> Message:
        inspector = self._engine.create_engine_inspector()
        return {
            "tensors": self._tensors,
            "profiles": self._profiles(),
            "layers": inspector.get_engine_information(self._trt.LayerInformationFormat.JSON),
        }

    def run(self, feeds: Arrays, profile: Optional[int]) -> Arrays:
        if profile is None:
            profile = self._first_profile_for(feeds)
        if self._is_spent:
            del self._io, self._context  # before TensorRT 10, no two contexts may use the same profile
            self._open_context(self._config)
        if profile != self._io.profile:
            self._context.set_optimization_profile_async(profile, self._memory.stream)
            self._io.profile = profile
        self._buffers.clear()
        self._bind_inputs(feeds)
        shapes = {name: self._io.shape(name) for name, tensor in self._tensors.items() if not tensor["is_input"]}
        # TensorRT 8.6 gets the size of an output that depends on the data right only in a context's first run.
        self._is_spent = any(-1 in shape for shape in shapes.values())
        for name, shape in shapes.items():
            self._bind_output(name, shape)
        self._wait()
        self._enqueue()
        self._wait()
        return {name: self._collect(name, shape) for name, shape in shapes.items()}

    def latency_ms(self, feeds: Arrays) -> float:
        self.run(feeds, None)
        times = [self._memory.time_ms(self._enqueue) for _ in range(_WARM_UP_RUNS + _TIMED_RUNS)]
        return float(np.median(times[_WARM_UP_RUNS:]))

    def _profiles(self) -> List[Message]:
        """Returns, for each profile, the smallest, usual and largest shape of each dynamic input."""
        dynamic = [name for name, tensor in self._tensors.items() if tensor["is_input"] and -1 in tensor["shape"]]
        profiles = []
        for number in range(self._engine.num_optimization_profiles):
            profiles.append({name: list(map(list, self._io.span(name, number))) for name in dynamic})
        return profiles

    def _first_profile_for(self, feeds: Arrays) -> int:
        """Returns the first profile that admits the input. If none does, it is left to the first to refuse it."""
        return next((number for number, spans in enumerate(self._profiles()) if admits(spans, feeds)), 0)

    def _open_context(self, config: Any) -> None:
        engine = self._engine
        self._context = engine.create_execution_context(config) if config else engine.create_execution_context()
        if self._context is None:
            raise Failure("run", "The engine gave no execution context.")
        self._io = (_NamedTensors if self._by_name else _Bindings)(self._trt, engine, self._context)

    def _bind_inputs(self, feeds: Arrays) -> None:
        arrays = {name: self._as_bound(name, feeds[name]) for name, item in self._tensors.items() if item["is_input"]}
        for name, array in arrays.items():
            if not self._io.set_input(name, array):
                shape = "x".join(map(str, array.shape))
                raise Failure("run", f"The engine refused an input of shape {shape}.")
        for name, array in arrays.items():
            places, room = self._places(name, array.shape)
            if places is not None:
                padded = np.zeros(room, array.dtype)
                padded[places] = array
                array = padded
            self._attach(name, self._place(name, np.frombuffer(array.tobytes() or b"\0", np.uint8).copy()))
        if not self._io.knows_shapes():
            raise Failure("run", "The engine could not work out its shapes from these inputs.")

    def _bind_output(self, name: str, shape: Tuple[int, ...]) -> None:
        if -1 not in shape:
            self._attach(name, self._allocate(name, self._places(name, shape)[1] * self._dtype(name).itemsize))
        elif self._allocator is None:
            raise Failure("unavailable", "An output's shape depends on the data, which needs TensorRT 8.5 or later.")
        elif not self._context.set_output_allocator(name, self._allocator):
            raise Failure("run", "The engine refused an output allocator.")

    def _allocate(self, name: str, size: int) -> int:
        fill = _FLOAT_FILL if "float" in self._tensors[name]["dtype"] else _INTEGER_FILL
        address = self._place(name, np.full(max(size, 1), fill, np.uint8))
        self._memory.synchronize()
        return address

    def _place(self, name: str, data: np.ndarray) -> int:
        if self._tensors[name]["on_host"]:
            self._buffers[name] = data
            return data.ctypes.data
        self._buffers[name], address = self._memory.upload(data)
        return address

    def _attach(self, name: str, address: int) -> None:
        if not self._io.set_address(name, address):
            raise Failure("run", "The engine refused a tensor's address.")

    def _enqueue(self) -> None:
        if not self._io.enqueue(self._memory.stream):
            raise Failure("run", f"execute_async_v{3 if self._by_name else 2} returned False.")

    def _wait(self) -> None:
        try:
            self._memory.synchronize()
        except Exception as error:  # a CUDA error spoils the context for good, so it counts as a crash
            raise Failure("crash", f"CUDA reported an error: {_first_line(error)}") from None

    def _collect(self, name: str, shape: Tuple[int, ...]) -> np.ndarray:
        dtype, values = self._dtype(name), self._io.shape_values(name)
        if values is not None:
            return np.array(values, dtype).reshape(shape)
        if -1 in shape:
            if self._allocator is None or name not in self._allocator.shapes:
                raise Failure("run", "The engine never reported the shape of a data-dependent output.")
            shape = self._allocator.shapes.pop(name)
        if 0 in shape:
            return np.empty(shape, dtype)
        places, room = self._places(name, shape)
        buffer = self._buffers[name]
        size = room * dtype.itemsize
        data = buffer[:size] if self._tensors[name]["on_host"] else self._memory.download(buffer, size)
        return data.view(dtype).reshape(shape) if places is None else data.view(dtype)[places]

    def _places(self, name: str, shape: Tuple[int, ...]) -> Tuple[Optional[np.ndarray], int]:
        """Returns what `places_in_memory` does, but None in the place of the indices for a plain layout."""
        if self._tensors[name]["format"] == "LINEAR":
            return None, int(np.prod(shape, dtype=np.int64))
        return places_in_memory(shape, *self._io.layout(name))

    def _as_bound(self, name: str, array: np.ndarray) -> np.ndarray:
        """Returns the array in the engine's type, which in TensorRT 8 is INT32 for a model's INT64."""
        with np.errstate(all="ignore"):
            return array.astype(self._dtype(name))

    def _dtype(self, name: str) -> np.dtype:
        return np.dtype(BITS.get(self._tensors[name]["dtype"], self._tensors[name]["dtype"]))


def as_numbers(array: np.ndarray, tensor: Message) -> np.ndarray:
    """Returns an output in a type that NumPy can compute with. `tensor` is what the engine says of it."""
    return (array.astype(np.uint32) << np.uint32(16)).view(np.float32) if tensor["dtype"] == "bfloat16" else array


def output_allocator(trt: Any, allocate: Callable[[str, int], int]) -> Any:
    """Returns an allocator for outputs whose size depends on the data. `allocate` gives a tensor's address."""

    class Allocator(trt.IOutputAllocator):
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.shapes: Dict[str, Tuple[int, ...]] = {}

        def reallocate_output(self, name: str, current: int, size: int, alignment: int) -> int:
            return allocate(name, size)

        def reallocate_output_async(self, name: str, current: int, size: int, alignment: int, stream: int) -> int:
            return allocate(name, size)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()


# The worker process.


class Library:
    """TensorRT in this process. Its public methods are what a worker can be asked."""

    def __init__(self, library: Optional[str], memory: Optional[str], plugins: List[str], host_code: bool) -> None:
        self._name = library or next((name for name in PRODUCTS if importlib.util.find_spec(name)), "")
        self._trt = _import_library(self._name)
        # One logger for the life of the process: TensorRT keeps a pointer to the first it is given.
        self._logger = self._trt.Logger(self._trt.Logger.WARNING)
        self._gpu = describe_gpu()
        self._memory: Any = None
        self._lack = "TensorRT finds no NVIDIA GPU or driver."
        if self._gpu:
            try:
                self._memory = _open_memory(memory)
            except Exception as error:
                self._lack = f"GPU memory cannot be reached ({_first_line(error)}). Choose another gpu_memory."
            self._trt.init_libnvinfer_plugins(self._logger, "")
        self._plugins = [self._load_plugin(path) for path in plugins]
        self._host_code = host_code
        self._builder: Any = None
        self._runtime: Any = None
        self._timings: Dict[str, Any] = {}
        self._kernels: Any = None
        self._offered = b""
        self._plans: Dict[str, Any] = {}
        self._executions: Dict[str, _Execution] = {}

    def hello(self) -> Message:
        """Returns what is installed, and under `lack` why engines cannot run if they cannot."""
        classic, version = self._name == "tensorrt", self._trt.__version__
        weak = classic and hasattr(self._trt.BuilderFlag, "FP16")
        strong = not weak or hasattr(self._trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED")
        environment = {"TensorRT": f"{PRODUCTS[self._name]} {version}", **self._gpu, **describe_machine()}
        if self._memory:
            environment["GPU memory"] = self._memory.name
        return {
            "library": self._name,
            "version": version,
            "typings": [typing for typing, has in (("strong", strong), ("weak", weak)) if has],
            "environment": environment,
            "lack": None if self._memory else self._lack,
        }

    def start_builder(self) -> None:
        """Creates the builder. That takes many seconds, so it can be asked for ahead of a build."""
        try:
            self._builder = self._builder or self._trt.Builder(self._logger)
        except (TypeError, RuntimeError):
            raise Failure("unavailable", "The builder could not start on this machine.") from None

    def build(self, model: Union[bytes, str], options: Message, samples: Sequence[Arrays] = ()) -> Message:
        """Builds an engine, and returns its handle and what it says of itself.

        `model` is a serialised ONNX model or the path of one, with any external data in the working folder. With
        `samples` it calibrates on them, and returns only the `cache`.
        """
        self.start_builder()
        trt, started = self._trt, time.perf_counter()
        self._logger.min_severity = trt.Logger.VERBOSE if options["verbose"] else trt.Logger.WARNING
        # Each of these flags is gone from the releases in which it is the only choice.
        weak = options["numerics"]["typing"] == "weak"
        flag = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH" if weak else "STRONGLY_TYPED", None)
        network = self._builder.create_network(0 if flag is None else 1 << int(flag))
        parser = trt.OnnxParser(network, self._logger)
        # Bytes and a relative name, since on Windows the parser opens no path that is not ASCII.
        if not parser.parse(Path(model).read_bytes() if isinstance(model, str) else model, "model.onnx"):
            raise _refusal(parser)
        setup = _Setup(trt, self._builder, network, options)
        shares = options["reuses_timings"] and not options["verbose"]
        if shares and self._name == "tensorrt":
            self._share_timings(setup.config, options)
        if samples:
            setup.calibrator.batches = self._batches(network, samples)
        plan = self._builder.build_serialized_network(network, setup.config)
        if samples and setup.calibrator.written:
            return {"cache": setup.calibrator.written}
        if plan is None:
            raise Failure("build", "The builder returned no engine.")
        seconds = time.perf_counter() - started
        built = self.load(plan, options["flags"]["dla_core"], shares) if self._memory else self._keep(plan)
        return {**built, "seconds": seconds, "ignored": setup.ignored}

    def load(self, plan: Any, dla_core: Optional[int] = None, shares: bool = False) -> Message:
        """Loads a serialised engine, and returns its handle and what it says of itself."""
        if not self._memory:
            raise Failure("unavailable", self._lack)
        self._runtime = self._runtime or self._trt.Runtime(self._logger)
        if hasattr(self._runtime, "engine_host_code_allowed"):
            self._runtime.engine_host_code_allowed = self._host_code
        if dla_core is not None:
            self._runtime.DLA_core = dla_core
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise Failure("unavailable", "The runtime refused to load the engine.")
        if self._lacks_weights(engine):
            raise Failure(
                "unavailable",
                "The engine was built with its weights stripped, and gives nothing of use until it is refitted. "
                "Refit it from the ONNX model, save it with its weights, and give that file.",
            )
        config = self._sharing_kernels(engine) if shares and self._name == "tensorrt_rtx" else None
        execution, kept = _Execution(self._trt, engine, self._memory, config), self._keep(plan)
        self._executions[kept["handle"]] = execution
        return {**kept, **execution.describe()}

    def run(self, handle: str, feeds: Arrays, profile: Optional[int] = None) -> Arrays:
        """Returns the engine's outputs under that profile, or else under the first that admits `feeds`.

        Inputs and outputs are plain arrays, however the engine lays them out.
        """
        return self._execution(handle).run(feeds, profile)

    def latency_ms(self, handle: str, feeds: Arrays) -> float:
        """Returns the median time of a run, by CUDA events."""
        return self._execution(handle).latency_ms(feeds)

    def plan(self, handle: str) -> bytes:
        """Returns the serialised engine."""
        self._check(handle)
        return bytes(self._plans[handle])

    def kernels(self) -> bytes:
        """Returns the kernels that TensorRT-RTX has compiled so far, serialised."""
        return bytes(self._kernels.serialize()) if self._kernels else b""

    def offer_kernels(self, kernels: bytes) -> None:
        """Has the first build start from the kernels that an earlier process compiled."""
        self._offered = kernels

    def release(self, handle: str) -> None:
        """Frees the engine."""
        self._executions.pop(handle, None)
        self._plans.pop(handle, None)

    def _batches(self, network: Any, samples: Sequence[Arrays]) -> Iterator[Dict[str, int]]:
        """Yields each sample's addresses on the device, which holds one sample at a time."""
        types = {item.name: _DTYPES[item.dtype.name] for item in map(network.get_input, range(network.num_inputs))}
        for feeds in samples:
            data = {name: np.frombuffer(feeds[name].astype(dtype).tobytes(), np.uint8) for name, dtype in types.items()}
            held = {name: self._memory.upload(array) for name, array in data.items()}
            yield {name: address for name, (_, address) in held.items()}

    def _share_timings(self, config: Any, options: Message) -> None:
        """Gives the config the timing cache of earlier builds with the same settings.

        A later build then times only its new layers, and a piece gets the kernels that the whole model got.
        """
        flags = [options["flags"][name] for name in ("switches", "tactic_sources", "previews", "dla_core")]
        key = json.dumps([options["numerics"], options["workspace"], options["optimization_level"], flags])
        if key not in self._timings:
            self._timings[key] = config.create_timing_cache(b"")
        config.set_timing_cache(self._timings[key], False)

    def _sharing_kernels(self, engine: Any) -> Any:
        """Returns a runtime config with which TensorRT-RTX compiles only the kernels that it has not yet."""
        config = engine.create_runtime_config()
        if self._kernels is None:
            self._kernels = config.create_runtime_cache()
            if self._offered:
                self._kernels.deserialize(self._offered)
        config.set_runtime_cache(self._kernels)
        return config

    def _keep(self, plan: Any) -> Message:
        handle = uuid.uuid4().hex
        self._plans[handle] = plan
        return {"handle": handle, "plan_bytes": memoryview(plan).nbytes}

    def _check(self, handle: str) -> None:
        if handle not in self._plans:
            raise Failure("unavailable", "The process that held this engine has ended. Build the engine again.")

    def _execution(self, handle: str) -> _Execution:
        if not self._memory:
            raise Failure("unavailable", self._lack)
        self._check(handle)
        self._logger.min_severity = self._trt.Logger.WARNING
        return self._executions[handle]

    def _lacks_weights(self, engine: Any) -> bool:
        if not (engine.refittable and hasattr(self._trt.BuilderFlag, "STRIP_PLAN")):
            return False
        if hasattr(engine, "get_engine_stat"):
            return engine.get_engine_stat(self._trt.EngineStat.STRIPPED_WEIGHTS_SIZE) > 0
        return bool(self._trt.Refitter(engine, self._logger).get_missing_weights())

    def _load_plugin(self, path: str) -> ctypes.CDLL:
        registry = self._trt.get_plugin_registry()

        def count() -> int:
            return len(registry.all_creators if hasattr(registry, "all_creators") else registry.plugin_creator_list)

        known = count()
        # Since Python 3.8, Windows looks for a library's own libraries on PATH only under winmode=0.
        how: Message = {"winmode": 0} if sys.platform == "win32" and sys.version_info[:2] > (3, 7) else {}
        try:
            # Older plugins register themselves when loaded; newer ones wait for the registry to ask.
            library = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL, **how)
        except OSError as error:
            raise Failure("unavailable", f"A plugin library does not load: {_first_line(error)}.") from None
        asks = hasattr(library, "getCreators") or hasattr(library, "getPluginCreators")
        if asks and count() == known and not (hasattr(registry, "load_library") and registry.load_library(path)):
            raise Failure("unavailable", "The plugin registry refused a plugin library.")
        return library


def _import_library(name: str) -> Any:
    if not name:
        advice = "Install it there, or use a Python that has it."
        raise Failure("unavailable", f"TensorRT is not installed in Python {platform.python_version()}. {advice}")
    try:
        trt = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise Failure("unavailable", f"{name} does not import: {_first_line(error)}.") from None
    if name == "tensorrt" and release_numbers(trt.__version__) < (8, 2):
        advice = "Save its outputs and pass them as --observed."
        raise Failure("unavailable", f"TensorRT {trt.__version__} is older than 8.2. {advice}")
    return trt


def release_numbers(version: str) -> Tuple[int, ...]:
    """Returns a version's leading numbers, such as (10, 7, 0) for 10.7.0.post1."""
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, found.group().split("."))) if found else ()


def work() -> None:
    """Runs a worker: opens the library, and answers requests until its pipe closes."""
    replies = _own_stdout()
    opening, library = receive(sys.stdin.buffer), []

    def open_library() -> Message:
        library.append(Library(**opening))
        return library[0].hello()

    send(replies, answer(open_library))
    # Started only now: on Windows, a blocked read of stdin stalls the loading of libraries.
    requests = _listen(sys.stdin.buffer, on_close=lambda: os._exit(0))
    while True:
        request = requests.get()
        send(replies, answer(lambda: getattr(library[0], request["method"])(**request["arguments"])))  # noqa: B023


def _own_stdout() -> Any:
    """Returns standard output for messages alone, and sends what libraries print to standard error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # whoever started this process decides what Ctrl-C ends
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return pipe


def _listen(pipe: Any, on_close: Callable[[], Any] = lambda: None) -> Any:
    """Returns a queue of the pipe's messages, which ends with None."""
    messages: Any = queue.Queue()

    def read() -> None:
        with contextlib.suppress(EOFError, OSError, ValueError):
            while True:
                messages.put(receive(pipe))
        on_close()
        messages.put(None)

    threading.Thread(target=read, daemon=True).start()
    return messages


def _python() -> List[str]:
    """Returns the command that starts this interpreter, as isolated from its environment as it is now."""
    flags = {"-E": sys.flags.ignore_environment, "-s": sys.flags.no_user_site, "-B": True}
    return [sys.executable, *(flag for flag, on in flags.items() if on)]


class Worker:
    """A Library in a process of its own, because TensorRT aborts and hangs. A dead one is replaced on the next call.

    `source` is this file's text, `opening` the Library's arguments, and `folder` holds what those and models name.
    """

    _START = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.stdin.buffer.read({})); work()"

    def __init__(self, source: bytes, opening: Message, folder: str, tf32: bool = True) -> None:
        self._source, self._opening, self._folder, self._tf32 = source, opening, folder, tf32
        self._process: Any = None
        self._turn = threading.RLock()
        self._hello: Message = {}

    def call(self, method: str, timeout: float, **arguments: Any) -> Tuple[Any, str]:
        """Calls a method of the Library. Returns its value and what was printed meanwhile, or raises Failure."""
        if method == "hello" and self._hello:
            return self._hello, ""
        with self._turn:
            if self._process is None:
                self._start()
            if method == "hello":
                return self._hello, ""
            if method != "build" or self._hello["library"] != "tensorrt":
                return self._ask({"method": method, "arguments": arguments}, timeout)
            # Its slow start counts against no deadline, and keeps no other builder waiting.
            self._ask({"method": "start_builder", "arguments": {}}, START_SECONDS)
            with _alone_on_the_gpu():
                return self._ask({"method": method, "arguments": arguments}, timeout)

    def stop(self) -> None:
        """Kills the process. Another thread may be waiting for an answer meanwhile."""
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                process.stdin.close()

    def _start(self) -> None:
        environment = {"CUDA_MODULE_LOADING": "LAZY", **os.environ}
        if not self._tf32:  # TensorRT-RTX heeds this variable, and not the builder's flag
            environment["NVIDIA_TF32_OVERRIDE"] = "0"
        # A file without a name, so that there is nothing to delete while it is still open.
        self._log, self._logged = tempfile.TemporaryFile("a+b", buffering=0), 0  # noqa: SIM115
        self._process = subprocess.Popen(
            [*_python(), "-c", self._START.format(len(self._source))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=self._folder,
            env=environment,
        )
        self._replies = _listen(self._process.stdout, on_close=self._process.stdout.close)
        with contextlib.suppress(OSError):
            self._process.stdin.write(self._source)
        try:
            self._hello = self._ask(self._opening, START_SECONDS)[0]
        except Failure as failure:
            self.stop()
            opening = "" if failure.kind == "unavailable" else "TensorRT does not start. "
            raise Failure("unavailable", opening + failure.message, log=failure.log) from None

    def _ask(self, request: Message, timeout: float) -> Tuple[Any, str]:
        process = self._process
        with contextlib.suppress(OSError):  # a dead process is noticed by the listener
            send(process.stdin, request)
        try:
            reply = self._replies.get(timeout=timeout) or {"failure": vars(_death(process.wait()))}
        except queue.Empty:
            reply = {"failure": vars(Failure("hang", f"No answer came within {timeout:g} s."))}
        self._log.seek(self._logged)
        printed = self._log.read()
        self._logged += len(printed)
        if "value" in reply:
            return reply["value"], printed.decode(errors="replace")
        failure = Failure(**reply["failure"])
        failure.log = printed.decode(errors="replace") + failure.log
        if failure.kind in ("crash", "hang") or process.returncode is not None:
            self.stop()
        raise failure


def _death(status: int) -> Failure:
    """Returns the failure that a worker's exit status amounts to."""
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"exit status {status}"
    if name in ("SIGKILL", "SIGTERM", "SIGHUP"):
        return Failure("unavailable", f"The worker was ended from outside ({name}), perhaps for lack of memory.")
    return Failure("crash", f"The process died with {name}.")


@contextlib.contextmanager
def _alone_on_the_gpu() -> Iterator[None]:
    """Makes builders on one GPU take turns. One that times its kernels is many times slower beside another."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    gpu = re.sub(r"\W", "_", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
    with Path(tempfile.gettempdir(), f"trtlab-builder-{os.getuid()}-{gpu}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


# The supervisor, at the far end of the connection. It never loads TensorRT, so it outlives any crash.


class _Supervisor:
    def __init__(self, source: bytes, folder: str) -> None:
        self._source, self._folder = source, folder
        self._workers: Dict[str, Worker] = {}
        self._scripts: List[Any] = []

    def ask(self, worker: str, opening: Message, tf32: bool, command: str, timeout: float, arguments: Message) -> Any:
        """Passes a request on to the named worker."""
        own = self._workers.setdefault(worker, Worker(self._source, opening, self._folder, tf32))
        return own.call(command, timeout, **arguments)

    def put(self, name: str, data: bytes, append: bool) -> str:
        """Writes a file, or a further part of one, into the workers' folder. Returns its path."""
        path = Path(self._folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if append else "wb") as file:
            file.write(data)
        return str(path)

    def remove(self, name: str) -> None:
        """Removes a folder that `put` made."""
        shutil.rmtree(str(Path(self._folder, name)), ignore_errors=True)

    def script(self, arguments: List[str], timeout: float) -> Message:
        """Runs a Python file of the workers' folder. Returns its output and status, which is None on a timeout."""
        pipes: Message = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process: Any = subprocess.Popen([*_python(), *arguments], cwd=self._folder, **pipes)
        self._scripts.append(process)
        try:
            output = process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            process.kill()
            return {"status": None, "output": ""}
        return {"status": process.returncode, "output": output.decode(errors="replace")}

    def close(self) -> None:
        for script in self._scripts:
            script.kill()
        for worker in list(self._workers.values()):
            worker.stop()
        shutil.rmtree(self._folder, ignore_errors=True)


def serve(source: bytes) -> None:
    """Answers requests side by side until the connection closes, and then leaves no process or folder behind."""
    pipe, writing = _own_stdout(), threading.Lock()
    supervisor = _Supervisor(source, tempfile.mkdtemp(prefix="trtlab-"))

    def reply(message: Message) -> None:
        with writing, contextlib.suppress(OSError):
            send(pipe, message)

    def handle(request: Message) -> None:
        method = getattr(supervisor, request["method"])
        reply({"id": request["id"], **answer(lambda: method(**request["arguments"]))})

    def beat() -> None:
        while True:
            reply({"protocol": PROTOCOL})
            time.sleep(HEARTBEAT_SECONDS)

    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        signal.signal(getattr(signal, name), lambda number, frame: sys.exit())
    threading.Thread(target=beat, daemon=True).start()
    try:
        with contextlib.suppress(EOFError, OSError):
            while True:
                threading.Thread(target=handle, args=(receive(sys.stdin.buffer),), daemon=True).start()
    finally:
        supervisor.close()
